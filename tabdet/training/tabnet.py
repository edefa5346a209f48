"""Supervised TabNet as a LightningModule, from scratch or from a pretrained encoder."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact import streams
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.settings import LossSettings
from tabdet.objectives.supervised import pose
from tabdet.settings import seed_of
from tabdet.table.schema import Schema
from tabdet.tabnet import settings as defaults
from tabdet.tabnet import weights
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.settings import TabNetSettings
from tabdet.training.fitted import Fitted
from tabdet.training.network import NetworkModule

_ROWS_TO_STANDARDISE = 5000


class TabNetModule(NetworkModule[TabNetSettings]):
    """A step is a batch for every member.

    Args:
        task: "classification" or "regression".
        pretrained: the `fitted` of a `PretrainModule`, to fine-tune.
        warm_start: the `fitted` of an earlier `TabNetModule`, to train on.
        **settings: as for `TabNetRegressor`.
    """

    title = "TabNet"

    def __init__(
        self,
        task: str,
        *,
        pretrained: Fitted | None = None,
        warm_start: Fitted | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(TabNetSettings(**settings), task, warm_start)
        self._pretrained = pretrained

    def _inherited_schema(self) -> Schema | None:
        return None if self._pretrained is None else self._pretrained.encoding.schema

    def _prepare(self, data: Data, device: torch.device) -> None:
        network, target, n_rows = self._earlier_network(), self._encoding.target, len(data.table)
        assert target is not None
        fine_tunes = self._pretrained is not None
        self.settings = defaults.resolve_training(
            self.settings,
            n_rows,
            stops_early=self._stops_early(data),
            classifies=target.task == "classification",
            fine_tunes=fine_tunes,
        )
        loss = "log_loss" if target.task == "classification" else "squared_error"
        problem = pose(target, data, LossSettings(loss=loss), network)
        network = network or self._untrained_network(data, problem)
        treatment = weights.treatment(
            network._program,
            caution=defaults.scarcity(n_rows) if fine_tunes else 0.0,
        )
        terms = {
            "resampling": float(self.settings.resampling),
            "sparsity": self.settings.lambda_sparse,
        }
        self._start(network, problem, treatment, device, **terms)

    def _untrained_network(self, data: Data, problem: Problem) -> TabNet:
        encoder: Any = self._pretrained and self._pretrained.module
        if encoder is not None:
            self.settings = defaults.with_architecture(
                self.settings, encoder.structure, "pretrainer"
            )
        network = self._new_network(data, len(problem.start))
        network.center[:], network.unit[:] = problem.scale
        for member in network.weights:
            member.detach()[network._program.layers["head"].bias :] = problem.start
        if encoder is not None:
            source = streams.stream(seed_of(self.settings), "standardise")
            network._adopt(
                encoder, data.table.values[data.table.sample(source, _ROWS_TO_STANDARDISE)]
            )
        return network

    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor:
        return self._X[rows].double()
