"""`tabdet verify`."""

from __future__ import annotations

import platform
from collections.abc import Sequence

import torch

import tabdet
from tabdet.cli.parsing import Parser, described
from tabdet.estimators import placement
from tabdet.verify import checks


def verify(arguments: Sequence[str]) -> int:
    parser = Parser(**described("verify", "[--device cuda]"))
    parser.add_argument("--device", type=str, default="cpu", help="cpu, cuda or cuda:N.")
    device = parser.parse_args(arguments).device
    placement.require(device)
    device = "cpu" if device == "auto" else device
    if device == "mps":
        raise ValueError("MPS has no float64, so it is outside the promise.")
    place = platform.machine() if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"tabdet {tabdet.__version__} with torch {torch.__version__} on {device} ({place})")
    if device == "cpu":
        print("The first run after an install also compiles the CPU kernels.")
    recorded, differing = checks.recorded(), []
    for name, hashes in checks.run(device):
        wrong = [part for part, value in hashes.items() if value != recorded[name][part]]
        print(f"  {name:24}{'DIFFERENT ' + ' and '.join(wrong) if wrong else 'same'}", flush=True)
        differing += [name] * bool(wrong)
    if differing:
        print(f"This machine does not give the reference bits for: {', '.join(differing)}.")
    else:
        print(f"All {len(recorded)} checks give the reference bits.")
    return int(bool(differing))
