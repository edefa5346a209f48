"""Before they train on a device, the growth kernels must give the specification's trees there."""

from __future__ import annotations

from math import inf

import torch

from tabdet.cuda import elementwise, self_test
from tabdet.exact import rng
from tabdet.exact.sums import rounder
from tabdet.learning.interactions import PAIRWISE, Interactions
from tabdet.parallel import workers
from tabdet.trees import fixed_point
from tabdet.trees.cuda_grower import CudaGrower
from tabdet.trees.drawn_columns import lists_of
from tabdet.trees.grower import BinnedRows, Task, TorchGrower
from tabdet.trees.growth_rules import WIDE, Growth, step_unit

_N_ROWS = 10_000  # enough for several blocks to share a node
_N_BINS = 256, 40, 3, 100


def runs_on(device: torch.device) -> bool:
    """Whether boosting uses CUDA kernels on this device."""
    return elementwise.runs_on(device) and _grows_alike(device)


@self_test.gate("trees")
def _grows_alike(device: torch.device) -> bool:
    with workers.joined(None):
        return _outcome(device, CudaGrower) == _outcome(torch.device("cpu"), TorchGrower)


def _outcome(device: torch.device, kind: type[CudaGrower | TorchGrower]) -> list[list[float]]:
    """The scores from a few trees, which between them take every branch of the kernels, and the
    counts from which their scales would follow."""
    keys, n_bins = rng.mix(torch.arange(_N_ROWS)), torch.tensor(_N_BINS)
    bins = (rng.draw(torch.arange(len(n_bins))[:, None], keys) % n_bins[:, None]).byte()
    gradient = rng.uniform(0, keys) + (bins % 7).sum(0) * 0.1 - bins[0] * 0.01
    derivatives = torch.stack([gradient, rng.uniform(1, keys)]).float()
    columns = n_bins, n_bins == _N_BINS[1], (n_bins == _N_BINS[0]).double()
    rows = BinnedRows(*(each.to(device) for each in (bins.T.contiguous(), bins, keys, *columns)))
    plain = Growth(
        row_source=1,
        row_threshold=2**32,
        column_source=2,
        n_drawn_columns=len(n_bins),
        max_leaves=8,
        max_depth=4,
        min_rows=20,
        **fixed_point.from_peaks(_N_ROWS, 4.0, 1.0)._asdict(),
        l2=1e9,
        learning_rate=0.3,
        max_step=inf,
        largest_leaf=16.0,
        leaf_grid=rounder(16.0, 44),
        draws_thresholds=False,
        is_constrained=False,
    )
    growths = (
        plain,
        plain._replace(row_threshold=2**31, n_drawn_columns=3, draws_thresholds=True),
        plain._replace(cell_words=WIDE, count_shift=0, is_constrained=True),
        plain._replace(is_constrained=True, l1=plain.gradient_scale * 20, n_drawn_columns=2),
        plain._replace(min_gain=plain.gradient_scale / step_unit(plain) * 150),
    )
    sources = [(column,) for column in range(len(n_bins))]
    lists = (lists_of(Interactions(own, 4), sources) for own in ([[0, 1], [0, 2, 3]], PAIRWISE))
    versions = [rows] * 3 + [rows._replace(column_lists=own.to(device)) for own in lists]
    raw = torch.zeros(len(growths), _N_ROWS, dtype=torch.float64, device=device)
    inputs = derivatives.to(device), (keys % 9 > 0).to(device)
    kind(versions).grow_all([Task(at, *inputs, own, raw[at]) for at, own in enumerate(growths)])
    return raw.tolist() + fixed_point.exponent_counts(inputs[0]).tolist()
