"""Updates of several members' flat tensors in the same operations, as a GPU needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
from torch import Tensor

from tabdet.cuda import elementwise

# An operation on this many takes far longer than its launch, so more would only cost memory.
MOST_JOINED = 2**21


def together(
    tensors: Iterable[Tensor], kind: Callable[[Tensor], Hashable] = lambda each: None
) -> list[list[Tensor]]:
    """Groups of one `kind` that are worth joining. On the CPU, each tensor is alone."""
    groups: list[list[Tensor]] = []
    latest: dict[Hashable, list[Tensor]] = {}
    for each in tensors:
        group = latest.get(key := kind(each))
        if group is None or each.is_cpu or sum(map(len, group)) + len(each) > MOST_JOINED:
            groups.append(group := [])
            latest[key] = group
        group.append(each)
    return groups


def apply(
    formula: elementwise.Formula,
    n_results: int,
    members: Iterable[Sequence[Tensor]],
    *numbers: float,
) -> None:
    """The results of `formula(*operands, *numbers)` replace each member's first operands."""
    operands = list(zip(*members, strict=True))
    joined = [torch.cat(own) if len(own) > 1 else own[0] for own in operands]
    elementwise.fill(formula, joined[:n_results], *joined, *numbers)
    for result, own in zip(joined[:n_results], operands, strict=False):
        if len(own) > 1:
            write_back(result, own)


def write_back(joined: Tensor, parts: Sequence[Tensor]) -> None:
    """The inverse of `torch.cat`, in one launch."""
    torch.split_with_sizes_copy(joined, list(map(len, parts)), out=list(parts))
