"""Minibatches. They depend only on the seed and the step, so a resumed fit gets the same ones."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.rng import mix
from tabdet.exact.transfers import sent


class Batches:
    """All members use one batch size, so that they can be stacked. An epoch's last batch is padded
    with the epoch's first rows."""

    def __init__(self, keys: Tensor, trains: Sequence[Tensor], batch_size: int, seed: int) -> None:
        self._keys, self._seed = keys, seed
        # Sorted by key, so that a row's position here does not depend on the input order.
        by_key = torch.argsort(keys, stable=True)
        rows = [by_key[mask[by_key]] for mask in trains]
        counts = list(map(len, rows))
        self._joined = torch.cat(rows)
        self.rows = self._joined.split(counts)
        self._size = min(batch_size, max(counts))
        self.per_epoch = -(-max(counts) // self._size)
        self._shuffled: tuple[int, list[int]] | None = None
        self._order = torch.empty(0)
        self._spans: dict[tuple[int, ...], tuple[Tensor, ...]] = {}  # of members in `_joined`

    def at(self, step: int, members: Sequence[int] | None = None) -> Tensor:
        """(members, batch size): indices of rows."""
        epoch, position = divmod(step, self.per_epoch)
        members = list(range(len(self.rows)) if members is None else members)
        if (epoch, members) != self._shuffled:
            self._shuffled = epoch, members
            self._order = torch.stack([self._shuffle(member, epoch) for member in members])
        return self._order[:, position * self._size : (position + 1) * self._size]

    def noise(self, step: int, rows: Tensor, members: Sequence[int]) -> Tensor:
        """A random int64 for each of `rows` (members, batch size)."""
        sources = [[rng.stream(self._seed, "noise", member, step)] for member in members]
        return mix(self._keys[rows] ^ sent(torch.tensor(sources, device="cpu"), rows.device))

    def random_rows(self, members: Sequence[int], words: Tensor) -> Tensor:
        """One of its member's rows for each random int64 of `words` (members, ...). The lowest 31
        bits are not used."""
        if (key := (*members, words.ndim)) not in self._spans:
            shape = len(members), *[1] * (words.ndim - 1)
            own = [self.rows[member] for member in members]
            numbers = [[rows.storage_offset() for rows in own], list(map(len, own))]
            spans = torch.tensor(numbers, device="cpu")
            self._spans[key] = sent(spans, words.device).view(2, *shape).unbind()
        first, count = self._spans[key]
        return self._joined[(((words >> 31) & (2**32 - 1)) * count >> 32).add_(first)]

    def _shuffle(self, member: int, epoch: int) -> Tensor:
        rows, source = self.rows[member], rng.stream(self._seed, "shuffle", member, epoch)
        order = rows[rng.shuffled(source, self._keys[rows])]
        return order[torch.arange(self.per_epoch * self._size, device=rows.device) % len(rows)]
