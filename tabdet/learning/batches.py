"""Minibatches. They depend only on the seed and the step, so a resumed fit gets the same ones."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.rng import mix


class Batches:
    """All members use one batch size, so that they can be stacked. An epoch's last batch is padded
    with the epoch's first rows."""

    def __init__(self, keys: Tensor, trains: Sequence[Tensor], batch_size: int, seed: int) -> None:
        self._keys, self._seed = keys, seed
        # Sorted by key, so that a row's position here does not depend on the input order.
        by_key = torch.argsort(keys, stable=True)
        self.rows = [by_key[mask[by_key]] for mask in trains]
        most = max(map(len, self.rows))
        self._size = min(batch_size, most)
        self.per_epoch = -(-most // self._size)
        self._epoch, self._order = -1, torch.empty(0)

    def at(self, step: int) -> Tensor:
        """(members, batch size): indices of rows."""
        epoch, position = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = torch.stack([self._shuffle(m, epoch) for m in range(len(self.rows))])
        return self._order[:, position * self._size : (position + 1) * self._size]

    def noise(self, step: int, rows: Tensor, members: Sequence[int]) -> Tensor:
        """A random int64 for each of `rows` (members, batch size)."""
        sources = [[rng.stream(self._seed, "noise", member, step)] for member in members]
        return mix(self._keys[rows] ^ rows.new_tensor(sources))

    def _shuffle(self, member: int, epoch: int) -> Tensor:
        rows, source = self.rows[member], rng.stream(self._seed, "shuffle", member, epoch)
        order = rows[rng.shuffled(source, self._keys[rows])]
        return order[torch.arange(self.per_epoch * self._size, device=rows.device) % len(rows)]
