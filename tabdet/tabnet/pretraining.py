"""How a TabNet trains without labels.

Its targets, and its scores for them, are as large as the table. So each batch makes its own
targets, and early stopping is given each row's loss in place of its scores.
"""

from __future__ import annotations

from torch import Tensor

from tabdet.learning.gradient_descent import TrainingData
from tabdet.learning.prepare import Hardware
from tabdet.objectives.base import Objective
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.scale import Scale
from tabdet.tabnet import pretext
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.trainable import Regularisation, TrainableNetwork


def problem_of(network: TabNet, data: Data) -> Problem:
    start = pretext.start(network, data.table)
    no_targets = start.new_empty(0, sum(map(len, data.tables)))
    scale, unit = Scale.identity(len(start)), 1 / len(network._program.columns)
    return Problem(data, None, _GivenLosses(), scale, no_targets, start, unit)


class PretrainingNetwork(TrainableNetwork):
    def __init__(
        self,
        network: TabNet,
        data: TrainingData,
        on: Hardware,
        regularisation: Regularisation,
        validation_noise: Tensor,
    ) -> None:
        """Validation rows are corrupted too, the same way at every epoch so that losses compare."""
        super().__init__(network, data, on, regularisation)
        n_levels, self._noise = network._program.n_levels, validation_noise.to(data.device)
        n_labels = pretext.n_labels(n_levels)
        self._loss = pretext.reconstruction_loss(n_levels.count(0), n_labels, data.device)
        self._targets = pretext.Targets(network)
        self._weight = data.problem.data.joined("weight").to(data.device)

    def _chunk_scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        """(1, rows): each row's weighted loss."""
        X = self._inputs([member], rows[None], self._noise[rows][None])
        scores = self._outputs(X, member, weights)
        loss, *terms = self._loss_terms(scores[:, None], rows, self._weight[rows])
        return loss.losses(*terms)[None]

    def _loss_terms(
        self, scores: Tensor, rows: Tensor, weight: Tensor
    ) -> tuple[Objective, Tensor, Tensor, Tensor]:
        y = self._targets(self._X.values(rows.flatten()))
        return self._loss, scores.flatten(1).contiguous(), y, weight.flatten()


class _GivenLosses(Objective):
    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        return raw[0]

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        raise NotImplementedError
