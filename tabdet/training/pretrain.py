"""Self-supervised pretraining of a TabNet, as a LightningModule."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact import streams
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.reconstruction import Reconstruction
from tabdet.objectives.scale import Scale
from tabdet.settings import seed_of
from tabdet.tabnet import pretext, weights
from tabdet.tabnet import settings as defaults
from tabdet.tabnet.settings import PretrainSettings
from tabdet.training.fitted import Fitted
from tabdet.training.network import NetworkModule


class PretrainModule(NetworkModule[PretrainSettings]):
    """Learns to restore rows in which some cells were swapped for another row's.

    Args:
        warm_start: the `fitted` of an earlier `PretrainModule`, to train on.
        **settings: as for `TabNetPretrainer`.
    """

    title = "Pretraining"

    def __init__(self, *, warm_start: Fitted | None = None, **settings: Any) -> None:
        super().__init__(PretrainSettings(**settings), None, warm_start)

    def _prepare(self, data: Data, device: torch.device) -> None:
        self.settings = defaults.resolve_pretraining(self.settings, len(data.table))
        n_targets = pretext.n_targets(self._encoding.schema.n_levels)
        network = self._earlier_network() or self._new_network(data, n_targets)
        y = pretext.targets(network._program, network.constants[0], data.joined("values").double())
        objective = Reconstruction()
        start = objective.start(y, data.table.weight)
        problem = Problem(data, None, objective, Scale.identity(n_targets), y, start, 2 / n_targets)
        treatment = weights.treatment(network._program, pretrains=True)
        # Watched rows are corrupted the same way at every epoch, so their losses compare.
        source = streams.stream(seed_of(self.settings), "fixed corruption")
        self._fixed_noise = streams.draw(source, data.joined("keys")).to(device)
        terms = {"resampling": self.settings.pretraining_ratio, "sparsity": 0.0}
        self._start(network, problem, treatment, device, **terms)

    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor:
        return self._inputs(member, rows, self._fixed_noise[rows])
