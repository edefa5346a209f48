"""The self-test, against stand-ins for devices that cut corners."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tabdet.exact import devices

aten = torch.ops.aten


def flushed(x):
    return torch.where(x.abs() < 2.3e-308, 0.0, x) if x.is_floating_point() else x


FAULTS = {
    "matmul": {aten.mm.default: lambda a, b: (a.float() @ b.float()).double()},
    "denormals": {aten.mul.Tensor: lambda a, b: flushed(a * b)},
    "rounding": {aten.div.Tensor: lambda a, b: a * (1 / b)},
    "none": {aten.mm.default: lambda a, b: a.flip(1) @ b.flip(0)},
}


class Device(TorchDispatchMode):
    def __init__(self, replaced):
        super().__init__()
        self.replaced = replaced

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return self.replaced.get(op, op)(*args, **kwargs or {})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    def run(primitive, x):
        with Device(FAULTS[fault]):
            return primitive(x)

    assert devices.differing(run)[:1] == [fault] * (fault != "none")


def test_other_kinds_of_device_are_refused():
    with pytest.raises(ValueError, match="not on mps"):
        devices.check_device(torch.device("mps"))
