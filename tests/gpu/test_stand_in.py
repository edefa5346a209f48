"""The stand-in keeps a GPU's rules, and counts what costs time on one."""

import collections

import pytest
import torch

from tabdet.exact.scatters import add_at
from tabdet.exact.transfers import sent
from tabdet.training.global_state import quiet_and_deterministic


def test_the_stand_in_keeps_the_rules(gpu):
    there, here = torch.ones(3, device="cuda"), torch.ones(3)
    assert (there + 1).is_cuda and there.cpu().device.type == "cpu" and gpu.counts["waits"] == 1
    for mistake in (lambda: there + here, there.numpy, lambda: here[there.long()]):
        with pytest.raises(AssertionError):
            mistake()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = there * 2
        with pytest.raises(RuntimeError, match="capturing"):
            doubled.sum().item()
    there.fill_(4)
    graph.replay()
    assert doubled.tolist() == [8, 8, 8]


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda x: x.view(1, 3).T[1:], {}),
        (lambda x: x.new_empty(5), {}),
        (lambda x: x * 2 + torch.ones(3, device="cuda"), {"launches": 3}),
        (lambda x: x.sum().item(), {"launches": 2, "waits": 1}),
        (lambda x: x[x > 0], {"launches": 2, "waits": 1}),
        (lambda x: x.__setitem__(x > 0, 2), {"launches": 2}),
        (lambda x: x.repeat_interleave(x), {"launches": 2, "waits": 1}),
        (lambda x: torch.ones(3).copy_(x), {"launches": 1, "waits": 1}),
        (lambda x: torch.ones(3).to("cuda"), {"launches": 1, "blocking_copies": 1}),
        (lambda x: x.copy_(torch.ones(3), True), {"launches": 1, "blocking_copies": 1}),
        (lambda x: x[[0, 2]], {"launches": 1, "blocking_copies": 1}),
        (lambda x: x.new_tensor([1, 2]), {"blocking_copies": 1}),
        (lambda x: sent(torch.ones(3), x.device), {"launches": 1}),
        (lambda x: x.index_add(0, x, x), {"launches": 4, "sorting_scatters": 1}),
        (lambda x: add_at(x.clone(), x, x), {"launches": 2}),
    ],
)
def test_the_stand_in_counts(action, expected, gpu):
    x = torch.ones(3, dtype=torch.int64, device="cuda")
    with quiet_and_deterministic(), gpu.counting() as counts:
        action(x)
        assert torch.are_deterministic_algorithms_enabled()
    assert counts.pop("syncs", 0) == counts["waits"] + counts["blocking_copies"]
    assert counts == collections.Counter(expected)


def test_the_stand_in_counts_memory(gpu):
    kept = torch.ones(1000, device="cuda") + 1
    assert (gpu.n_bytes, gpu.peak_bytes) == (kept.nbytes, 2 * kept.nbytes)
    gpu.capacity = 7999
    with pytest.raises(torch.OutOfMemoryError):
        kept + 1
