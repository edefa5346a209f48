"""A stand-in for a second device: only operations with one right answer, and sums in reverse."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tabdet
from tabdet.verify import checks
from tests import cases
from tests.soft.test_layer import boosted, scores_and_gradients

# These move, select or compare values, or round once as IEEE 754 lays down.
PORTABLE = set(
    """
    _local_scalar_dense _to_copy _unsafe_view abs add alias amax amin any arange argmax
    bitwise_and bitwise_not bitwise_or bitwise_xor __lshift__ __rshift__ cat clamp clone copy
    count_nonzero detach div empty empty_like eq equal expand eye fill full full_like gather ge gt
    index index_put index_select le lift_fresh lt max maximum minimum mul ne neg new_empty
    new_zeros nonzero ones ones_like permute reciprocal remainder repeat repeat_interleave round
    rsub scalar_tensor searchsorted select slice sort split split_with_sizes squeeze stack sub t
    transpose unbind unsqueeze view where zero zeros zeros_like bincount set
    bitwise_left_shift isnan new_ones floor_divide all flip slice_backward select_backward new_full
    """.split()  # noqa: SIM905
)
PORTABLE |= {"constant_pad_nd", "index_fill", "masked_fill", "nan_to_num", "scatter", "take"}
SUMS = {"sum", "cumsum", "mm", "bmm", "index_add", "scatter_add"}


class AnotherDevice(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.n_reversed = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        name = name if name.startswith("__") else name.removesuffix("_")
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        name = args[4] if name == "scatter_reduce" else name
        assert name in PORTABLE | SUMS, f"{op} may round differently elsewhere"
        assert kwargs.get("alpha", 1) == 1, f"{op} with alpha may be fused"
        if name == "sort":
            assert kwargs.get("stable"), "ties need a stable sort"
        if name == "div":
            assert isinstance(args[1], torch.Tensor), "CUDA multiplies by a scalar's reciprocal"
        if name == "index_put":
            assert not any(args[3:4]), "accumulation has no fixed order"
        if name == "scatter":
            assert args[2].unique().shape == args[2].shape, "either of two writes may win"
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        if name not in SUMS or not tensors[0].is_floating_point():
            return op(*args, **kwargs)
        self.n_reversed += 1
        if name in ("mm", "bmm"):
            return op(args[0].flip(-1), args[1].flip(-2))
        if name == "sum":
            dims = args[1] if len(args) > 1 else list(range(args[0].ndim))
            return op(args[0].flip(dims), *args[1:], **kwargs)
        if name == "index_add":
            return op(args[0], args[1], args[2].flip(0), args[3].flip(args[1]))
        assert name == "cumsum"
        prefixes = [args[0].narrow(args[1], 0, n + 1) for n in range(args[0].shape[args[1]])]
        return torch.stack([each.flip(args[1]).sum(args[1]) for each in prefixes], args[1])


@pytest.mark.parametrize("name", cases.MODELS)
@pytest.mark.slow
def test_fit_and_predict(name, monkeypatch):
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    with AnotherDevice() as device:
        found = checks.identify(cases.fit(name))
    assert found == checks.recorded()[name]
    assert device.n_reversed > 20


def test_gradients_of_a_soft_forests_inputs(monkeypatch):
    forest, X = boosted("boost-features")
    expected = scores_and_gradients(tabdet.nn.SoftForest.from_forest(forest, 0.5), X)
    monkeypatch.setenv("TABDET_KERNELS", "torch")
    with AnotherDevice():
        found = scores_and_gradients(tabdet.nn.SoftForest.from_forest(forest, 0.5), X)
    assert all(map(torch.equal, found, expected)) and found[1].any()


def test_the_stand_in_notices_stock_arithmetic():
    x = torch.tensor([1e16, 1.0, -1e16, 1.0], dtype=torch.float64)
    forwards = x.cumsum(0)[-1]
    with AnotherDevice():
        assert x.cumsum(0)[-1] != forwards
        for stock in (torch.sqrt, lambda x: x / 3, lambda x: x.add(x, alpha=3), torch.sort):
            with pytest.raises(AssertionError):
                stock(x)
