"""Two machines, as Linux namespaces that are joined by a cable and end with their processes."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

# As Debian's installer writes it: a machine's own name is a loopback address.
HOSTS = "127.0.0.1 localhost\n127.0.1.1 node{own} six{own}\n"
HOSTS += "192.0.2.1{other} node{other}\n2001:db8::1{other} six{other}\n"
SET_UP = "hostname node$0 && mount --bind $1 /etc/hosts && mount -t tmpfs shm /dev/shm"
# `cat` keeps the namespaces until its input closes, so also if the tests are killed.
MACHINE = ["--net", "--uts", "--mount", "sh", "-c", f"{SET_UP} && echo ready && exec cat"]
PLUG_IN = """
ip link set lo up
ip address add 192.0.2.1$0/24 dev cable
ip address add 2001:db8::1$0/64 dev cable nodad
ip address add 198.51.100.1$0/24 dev spare
ip link set cable up
ip link set spare up
"""


@contextmanager
def two_machines(folder):
    """Gives for each the start of a command that runs there. Raises OSError if that cannot be."""
    with ExitStack() as scope:
        ids, maker = [], ["unshare", "--map-root-user"]
        for own in (0, 1):
            hosts = folder / f"hosts{own}"
            hosts.write_text(HOSTS.format(own=own, other=1 - own))
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            machine = subprocess.Popen([*maker, *MACHINE, str(own), hosts], text=True, **pipes)
            if scope.enter_context(machine).stdout.readline() != "ready\n":
                raise OSError(machine.stderr.read())
            ids.append(machine.pid)
            maker = [*_entering(ids[0]), "unshare"]
        machines = [[*_entering(each), "--net", "--uts", "--mount", "--wd"] for each in ids]
        for name in ("cable", "spare"):
            _run(machines[0], f"ip link add {name} type veth peer name {name} netns {ids[1]}")
        for own, machine in enumerate(machines):
            _run(machine, PLUG_IN, str(own))
        yield machines


def _entering(process):
    return ["nsenter", f"--target={process}", "--user", "--preserve-credentials"]


def _run(machine, script, *arguments):
    environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    command = [*machine, "sh", "-ec", script, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise OSError(result.stderr)
