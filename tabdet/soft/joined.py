"""Several members as the trees of one, so that the same operations serve them all."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from tabdet.exact.transfers import sent
from tabdet.soft.layout import Layout, Trees, score_bits


class Joined:
    """Each member has a run of the features and of the outputs to itself.

    Attributes:
        places: for each of the layout's weights, where it is among the members' in turn.
        sources: the inverse of that.
        leaves: (members, most leaves), each member's leaves in the layout, with repeats.
        owners: for each output, its member.
        score_bits: for each output, those of its member's scores.
    """

    def __init__(self, members: Sequence[Layout], n_features: int, n_outputs: int) -> None:
        device, shifted, before = members[0].origin.device, [], _Counts()
        for position, member in enumerate(members):
            shifted.append(before.add(member, position * n_features, position * n_outputs))
        trees = Trees._make(map(torch.cat, zip(*(own.trees for own in shifted), strict=True)))
        end = trees.bounds.new_full((1,), before.nodes)
        parts = [own.order.tensor_split([len(own.splits)]) for own in shifted]
        self.layout = Layout(
            trees._replace(bounds=torch.cat([trees.bounds, end])),
            splits=torch.cat([own.splits for own in members]),
            leaves=torch.cat([own.leaves for own in members]),
            order=_by_kind(parts),
            origin=torch.cat([own.origin for own in members]),
            scale=torch.cat([own.scale for own in members]),
            depth=max(own.depth for own in members),
        )
        sizes = [size for own in members for size in own.sizes]
        runs = torch.arange(sum(sizes), device=device).split(sizes)
        self.places = _by_kind([runs[at : at + 3] for at in range(0, len(runs), 3)])
        self.sources = self.places.argsort(stable=True)

        n_leaves, bits = sizes[2::3], [score_bits(own.trees) for own in members]
        numbers = torch.tensor([[0, *accumulate(n_leaves[:-1])], n_leaves, bits], device="cpu")
        first, count, member_bits = sent(numbers, device)
        self.leaves = first[:, None] + torch.arange(max(n_leaves), device=device) % count[:, None]
        self.owners = torch.arange(len(members) * n_outputs, device=device) // n_outputs
        self.score_bits = member_bits[self.owners]


class _Counts:
    """Of what the members so far have."""

    nodes = splits = leaves = sets = 0

    def add(self, member: Layout, first_feature: int, first_output: int) -> Layout:
        """The member with its numbers moved on. Its `bounds` are only the roots."""
        own = member.trees
        is_leaf = own.left == torch.arange(len(own.left), device=own.left.device)
        trees = own._replace(
            bounds=own.bounds[:-1] + self.nodes,
            output=own.output + first_output,
            left=own.left + self.nodes,
            slot=torch.where(is_leaf, own.slot + self.leaves, own.slot + self.splits),
            feature=own.feature + first_feature,
            category_set=own.category_set + (own.category_set > 0) * self.sets,
        )
        moved = member._replace(trees=trees, order=member.order + self.nodes)
        self.nodes += len(own.left)
        self.splits += len(member.splits)
        self.leaves += len(member.leaves)
        self.sets += len(own.goes_right)
        return moved


def _by_kind(members: Sequence[Sequence[Tensor]]) -> Tensor:
    """Every member's first part, then every member's second, and so on."""
    return torch.cat([part for kind in zip(*members, strict=True) for part in kind])
