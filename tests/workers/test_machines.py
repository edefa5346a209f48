"""Two machines whose own names are loopback addresses, as on Debian and Ubuntu."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

import tabdet
from tests import cases
from tests.processes import ROOT
from tests.workers.machines import two_machines
from tests.workers.test_launching import free_port

pytestmark = pytest.mark.slow


def on_each(machines, command, **variables):
    """What it printed on each. `{}` in the command is the machine's rank."""
    with ExitStack() as scope:
        nodes = []
        for rank, machine in enumerate(machines):
            environment = os.environ | variables | {"PYTHONPATH": str(ROOT), "NODE_RANK": str(rank)}
            own = [*machine, sys.executable, *(each.replace("{}", str(rank)) for each in command)]
            node = subprocess.Popen(own, env=environment, stdout=subprocess.PIPE, text=True)
            nodes.append(scope.enter_context(node))
            scope.callback(node.kill)
        printed = [node.communicate(timeout=500)[0] for node in nodes]
        assert [node.returncode for node in nodes] == [0, 0]
    return printed


@pytest.fixture
def machines(tmp_path):
    """Or the reason why there can be none."""
    with ExitStack() as scope:
        try:
            found = scope.enter_context(two_machines(tmp_path))
        except OSError as error:
            found = f"Network namespaces need Linux, unshare, nsenter, ip and the right: {error}"
        yield found


MEETINGS = """
import json, os, subprocess
from tabdet.parallel.rendezvous import Rendezvous, serve_store
rank = int(os.environ["NODE_RANK"])
store = rank or serve_store("", 29500)

def meet(name, host, interface="", seconds=100):
    os.environ.update(GLOO_SOCKET_IFNAME=interface, TABDET_TIMEOUT=str(seconds))
    try:
        with Rendezvous(2, host, 29500, name).joined(rank) as group:
            found[name] = group.gather(group._host)
    except Exception as error:
        found[name] = str(error)

found = dict()
meet("by name", "node0")
meet("by address", "192.0.2.10")
meet("IPv6", "six0")
meet("chosen", "node0", "spare")
meet("no such interface", "node0", "eth9")
meet("cut off", "node0", "lo" if rank else "cable")
if rank:
    meet("no such name", "node9", seconds=1)
print(json.dumps(found))
"""


def test_each_listens_where_the_other_can_reach_it(machines):
    if isinstance(machines, str):
        pytest.skip(machines)
    first, second = [
        json.loads(out.splitlines()[-1]) for out in on_each(machines, ["-c", MEETINGS])
    ]
    for found in (first, second):
        assert found["by name"] == found["by address"] == ["192.0.2.10", "192.0.2.11"]
        assert found["IPv6"] == ["2001:db8::10", "2001:db8::11"]
        assert found["chosen"] == ["198.51.100.10", "198.51.100.11"]
        assert "GLOO_SOCKET_IFNAME names 'eth9'" in found["no such interface"]
        assert "could not reach worker" in found["cut off"]
    assert "at 192.0.2.10 could not reach worker 1 at 127.0.0.1" in first["cut off"]
    assert "could not reach the first worker at node9" in second["no such name"]


def test_the_command_line_on_two_nodes(machines, tmp_path):
    """Without namespaces, the nodes are two processes on the loopback interface."""
    machines, first = ([[], []], "127.0.0.1") if isinstance(machines, str) else (machines, "node0")
    model, X, y, _ = cases.case("boost-binary")
    X.assign(y=y).to_csv(tmp_path / "train.csv", index=False)
    settings = cases.MODELS["boost-binary"].settings.items()
    command = ["-m", "tabdet", "fit", "--model", "Boost", "--trainer.num_nodes", "2"]
    command += [f"--model.{name}={value}" for name, value in settings if name != "verbose"]
    command += [f"--data.path={tmp_path / 'train.csv'}", "--data.target=y"]
    command += [f"--output={tmp_path / '{}'}"]
    on_each(machines, command, MASTER_ADDR=first, MASTER_PORT=free_port())
    assert not (tmp_path / "1").exists()
    assert tabdet.load(tmp_path / "0").fingerprint_ == model.fit(X, y).fingerprint_
