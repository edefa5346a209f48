"""All members' losses on their watched rows, in shared launches and with one wait for a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tabdet.exact.sums import sum_bits
from tabdet.exact.transfers import sent
from tabdet.learning.early_stopping import EarlyStopper, Scored, Watched
from tabdet.objectives.base import Objective
from tabdet.parallel import workers
from tabdet.parallel.row_sums import totals_of_lines


class _Joined(NamedTuple):
    """The members' watched rows of one name, padded to one length."""

    cells: Tensor  # (members, rows): where their first raw scores are, among all members'
    y: Tensor  # (targets, members * rows)
    weight: Tensor  # (members * rows,)
    is_padding: Tensor  # (members, rows)
    bits: Tensor  # (members, 1)
    lengths: list[int]
    objective: Objective


class JointScorer:
    def __init__(self, members: Sequence[EarlyStopper], raw: Tensor) -> None:
        """`raw` (members, outputs, rows) is read anew at each call."""
        self._members = [index for index, member in enumerate(members) if member.watched]
        watched = [members[index].watched for index in self._members]
        self._raw, self._sets = raw, {}
        if watched and all(own.objective.is_row_by_row for own in watched[0].values()):
            self._sets = {name: self._join([own[name] for own in watched]) for name in watched[0]}

    def score(self, active: list[int]) -> dict[int, Scored]:
        """What these members' `record` takes. Those that are left out score themselves."""
        if not self._sets or set(active).isdisjoint(self._members):
            return {}
        raws, totals = [], []
        (_, n_outputs, n_rows), device = self._raw.shape, self._raw.device
        starts = torch.arange(n_outputs, device=device)[:, None, None] * n_rows
        for own in self._sets.values():
            raws.append(self._raw.take(starts + own.cells))  # (outputs, members, rows)
            losses = own.objective.losses(raws[-1].flatten(1), own.y, own.weight)
            losses = losses.view_as(own.cells).masked_fill_(own.is_padding, 0.0)
            totals.append(totals_of_lines(losses, own.bits))
        sets = list(zip(self._sets.items(), raws, torch.stack(totals).tolist(), strict=True))
        return {
            member: {
                name: (raw[:, i, : own.lengths[i]], sums[i]) for (name, own), raw, sums in sets
            }
            for i, member in enumerate(self._members)
        }

    def _join(self, watched: list[Watched]) -> _Joined:
        lengths, device = [len(own.rows) for own in watched], self._raw.device
        bits = [sum_bits(workers.count(length)) for length in lengths]
        starts = [member * self._raw[0].numel() for member in self._members]
        length, start, own_bits = sent(torch.tensor([lengths, starts, bits]), device)[..., None]
        rows, y, weight = (
            torch.stack([pad(part, (0, max(lengths) - part.shape[-1])) for part in parts], -2)
            for parts in zip(*((own.rows, own.y, own.weight) for own in watched), strict=True)
        )
        is_padding = torch.arange(rows.shape[1], device=device) >= length
        flat = y.flatten(1), weight.flatten()
        return _Joined(rows + start, *flat, is_padding, own_bits, lengths, watched[0].objective)
