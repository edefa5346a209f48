"""Supervised TabNet as a LightningModule, from scratch or from a pretrained encoder."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.learning.fitted import Fitted
from tabdet.objectives import supervised
from tabdet.objectives.problem import Data, Problem
from tabdet.settings import seed_of
from tabdet.tabnet import settings as defaults
from tabdet.tabnet import weights
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.settings import TabNetSettings
from tabdet.training.module import check_task
from tabdet.training.network import NetworkModule, Regularisation

_ROWS_TO_STANDARDISE = 5000
_SETTINGS: dict[str, type[TabNetSettings]] = {
    "classification": defaults.TabNetClassifierSettings,
    "regression": defaults.TabNetRegressorSettings,
    "multitask": defaults.TabNetMultiTaskSettings,
}


class TabNetModule(NetworkModule[TabNetSettings]):
    """A step is a batch for every member.

    Args:
        task: "classification", "regression", or "multitask" for several columns of classes.
        pretrained: the `fitted` of a `PretrainModule`, to fine-tune.
        warm_start: the `fitted` of an earlier `TabNetModule`, to train on.
        **settings: as for that task's estimator.
    """

    title = "TabNet"
    _chosen_by_first_fit = ("loss",)

    def __init__(
        self,
        task: str,
        *,
        pretrained: Fitted | None = None,
        warm_start: Fitted | None = None,
        **settings: Any,
    ) -> None:
        check_task(task, _SETTINGS)
        super().__init__(_SETTINGS[task](**settings), task, warm_start)
        self._pretrained = pretrained

    def _prepare(self, data: Data, device: torch.device) -> None:
        network, target, n_rows = (
            self._earlier_network(data),
            self._encoding.target,
            len(data.table),
        )
        assert target is not None
        fine_tunes = self._pretrained is not None
        settings = self.settings = defaults.resolve_training(
            supervised.resolve_loss(self.settings, target, data.table),
            n_rows,
            stops_early=self._stops_early(data),
            classifies=target.task != "regression",
            fine_tunes=fine_tunes,
        )
        problem = supervised.build_problem(target, data, settings, network)
        network = network or self._untrained_network(data, problem)
        treatment = weights.update_factors(
            network._program,
            caution=defaults.scarcity(n_rows) if fine_tunes else 0.0,
        )
        regularisation = Regularisation(
            float(settings.resampling), mixing=settings.mixing, sparsity=settings.lambda_sparse
        )
        self._start(network, problem, treatment, regularisation, device)

    def _untrained_network(self, data: Data, problem: Problem) -> TabNet:
        encoder: Any = self._pretrained and self._pretrained.module
        if encoder is not None:
            self.settings = defaults.with_architecture(
                self.settings, encoder.structure, "pretrainer"
            )
        network = self._new_network(data, len(problem.start), problem.link)
        network.center[:], network.unit[:] = problem.scale
        network._start_outputs_at(problem.start)
        if encoder is not None:
            source = rng.stream(seed_of(self.settings), "standardise")
            network._adopt(
                encoder, data.table.values[data.table.sample(source, _ROWS_TO_STANDARDISE)]
            )
        return network

    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor:
        return self._X[rows].double()
