"""Self-supervised pretraining of a TabNet, as a LightningModule."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.learning.fitted import Fitted
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.reconstruction import reconstruction
from tabdet.objectives.scale import Scale
from tabdet.settings import seed_of
from tabdet.table.table import Rows
from tabdet.tabnet import pretext, weights
from tabdet.tabnet import settings as defaults
from tabdet.tabnet.settings import PretrainSettings
from tabdet.training.data import TableDataModule
from tabdet.training.network import NetworkModule, Regularisation

# Of the corrupted cells. Blanks teach the network to fill gaps, and swaps to doubt what it sees.
_BLANKING = 0.5


class PretrainModule(NetworkModule[PretrainSettings]):
    """Learns to restore rows in which some cells were blanked or swapped for another row's.

    Args:
        warm_start: the `fitted` of an earlier `PretrainModule`, to train on.
        **settings: as for `TabNetPretrainer`.
    """

    title = "Pretraining"

    def __init__(self, *, warm_start: Fitted | None = None, **settings: Any) -> None:
        super().__init__(PretrainSettings(**settings), None, warm_start)

    def _prepare(self, data: Data, device: torch.device) -> None:
        self.settings = defaults.resolve_pretraining(self.settings, len(data.table))
        n_levels = self._encoding.schema.n_levels
        earlier, n_scores = self._earlier_network(data), pretext.n_scores(n_levels)
        network = earlier or self._new_network(data, n_scores)
        y = pretext.targets(network, data.joined("values").double())
        objective = reconstruction(n_levels.count(0), pretext.n_labels(n_levels))
        start = objective.start(y[:, : len(data.table)].contiguous(), data.table.weight)
        if earlier is None:
            network._start_outputs_at(start)
        problem = Problem(data, None, objective, Scale.identity(n_scores), y, start, 1 / len(y))
        treatment = weights.update_factors(network._program, pretrains=True)
        # Watched rows are corrupted the same way at every epoch, so their losses compare.
        source = rng.stream(seed_of(self.settings), "fixed corruption")
        self._fixed_noise = rng.draw(source, data.joined("keys")).to(device)
        corruption = Regularisation(self.settings.pretraining_ratio, _BLANKING)
        self._start(network, problem, treatment, corruption, device)

    def _untrained(self, rows: Rows) -> Fitted:
        """What a fit on these rows would give before its first step."""
        self._set_up(TableDataModule(rows.X, sample_weight=rows.sample_weight, groups=rows.groups))
        return Fitted(self._encoding, self.network, {}, {}, [], torch.empty(0), None, {}, {})

    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor:
        return self._inputs(member, rows, self._fixed_noise[rows])
