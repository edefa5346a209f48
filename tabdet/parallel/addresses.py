"""Which of its addresses a machine listens on.

Its own name says nothing: on Debian and Ubuntu that is 127.0.1.1, which no other machine reaches.
"""

from __future__ import annotations

import ipaddress
import socket

import psutil

LOOPBACK = "127.0.0.1"


def _parsed(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a name, which may mean another address on each machine."""
    try:
        return ipaddress.ip_address(LOOPBACK if host == "localhost" else host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return (address := _parsed(host)) is not None and address.is_loopback


def listen(host: str, port: int, backlog: int | None = None) -> socket.socket:
    """On this address alone. For a name, or "", on all of the machine's."""
    address = _parsed(host)
    has_both = address is None and socket.has_dualstack_ipv6()
    is_six = has_both if address is None else address.version == 6
    return socket.create_server(
        ("" if address is None else str(address), port),
        family=socket.AF_INET6 if is_six else socket.AF_INET,
        backlog=backlog,
        dualstack_ipv6=has_both,
    )


def facing(host: str) -> str:
    """The address from which this machine reaches another."""
    family, kind, _, _, place = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(place)  # This only looks up the route, and sends nothing.
        return probe.getsockname()[0]


def of_interface(name: str) -> str | None:
    """IPv4 is preferred, since all workers must have one kind."""
    found = (_parsed(each.address) for each in psutil.net_if_addrs().get(name, ()))
    usable = [each for each in found if each and not (each.version == 6 and each.is_link_local)]
    return str(min(usable, key=lambda each: each.version)) if usable else None
