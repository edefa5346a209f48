"""The families of TabNet: supervised training, and self-supervised pretraining."""

from __future__ import annotations

from collections.abc import Sequence
from math import fsum, inf
from typing import Any

from torch import Tensor

from tabdet.exact import rng
from tabdet.learning.family import Family
from tabdet.learning.gradient_descent import GradientLearner, TrainingData, check_loss_takes_batches
from tabdet.learning.prepare import Setup
from tabdet.objectives import supervised
from tabdet.settings import seed_of
from tabdet.table.target import CLASSIFICATION, MULTITASK, REGRESSION
from tabdet.tabnet import footprint, inputs, pretext, pretraining, weights
from tabdet.tabnet import settings as defaults
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.pretraining import PretrainingNetwork
from tabdet.tabnet.settings import NetworkSettings
from tabdet.tabnet.trainable import Regularisation, TrainableNetwork

_SAMPLED_ROWS = 5000  # on which a pretrained encoder's outputs are standardised
_BLANKING = 0.5  # the share of corrupted cells that are blanked; the others are swapped


def build_learner(setup: Setup) -> GradientLearner:
    check_loss_takes_batches(setup.settings.loss)
    network, data, n_rows = setup.earlier_module(), setup.data, len(setup.data.table)
    encoder: Any = setup.recipe.pretrained and setup.recipe.pretrained.module
    problem, settings = supervised.build(setup.encoding.target, data, setup.settings, network)
    settings = defaults.resolve_training(
        _with_architecture(settings, network, encoder),
        n_rows,
        stops_early=setup.stops_early,
        classifies=setup.recipe.task != REGRESSION,
        fine_tunes=encoder is not None,
    )
    footprint.require_room(setup, settings, len(problem.start))
    if network is None:
        network = _new_network(setup, settings, len(problem.start), problem.link)
        network.center[:], network.unit[:] = problem.scale
        network._start_outputs_at(problem.start)
        if encoder is not None:
            source = rng.stream(seed_of(settings), "standardise")
            rows, end = data.table.sample(source, _SAMPLED_ROWS), data.inputs.shape[1]
            n_added = len(setup.n_levels) - len(encoder._program.n_levels)
            network._adopt(encoder, data.table.values[rows], range(end - n_added, end))
    anchoring = 0.0 if encoder is None else defaults.scarcity(n_rows)
    factors = weights.update_factors(network._program, anchoring=anchoring)
    regularisation = Regularisation(
        factors, float(settings.resampling), mixing=settings.mixing, sparsity=settings.lambda_sparse
    )
    training = TrainingData(problem, settings, setup.hardware.device)
    return _learner(setup, TrainableNetwork(network, training, setup.hardware, regularisation))


def build_pretrainer(setup: Setup) -> GradientLearner:
    """It learns to restore rows in which some cells were blanked or swapped for another row's."""
    earlier, data, n_levels = setup.earlier_module(), setup.data, setup.n_levels
    settings = defaults.resolve_pretraining(setup.settings, len(data.table))
    settings, n_scores = _with_architecture(settings, earlier), pretext.n_scores(n_levels)
    footprint.require_room(setup, settings, n_scores)
    network = earlier or _new_network(setup, settings, n_scores)
    problem = pretraining.problem_of(network, data)
    if earlier is None:
        network._start_outputs_at(problem.start)
    factors = weights.update_factors(network._program, pretrains=True)
    noise = rng.draw(rng.stream(seed_of(settings), "fixed corruption"), data.joined("keys"))
    corruption = Regularisation(factors, settings.pretraining_ratio, _BLANKING)
    training = TrainingData(problem, settings, setup.hardware.device)
    return _learner(setup, PretrainingNetwork(network, training, setup.hardware, corruption, noise))


def _with_architecture(settings: Any, earlier: TabNet | None, encoder: TabNet | None = None) -> Any:
    inherited, source = (earlier, "warm_start") if earlier else (encoder, "pretrainer")
    return defaults.with_architecture(settings, inherited.structure if inherited else None, source)


def _new_network(
    setup: Setup, settings: NetworkSettings, n_outputs: int, link: str = "identity"
) -> TabNet:
    data, n_levels, seed = setup.data, setup.n_levels, seed_of(settings)
    design: dict[str, Any] = settings.design()._asdict()
    design |= {"arithmetic": settings.arithmetic, "link": link, "_sources": data.added.sources}
    network = TabNet(n_levels, n_outputs, n_members=len(data.folds), random_state=seed, **design)
    network._adapt(inputs.sampled_columns(data.table, seed))
    has_levels = any(n_levels) and data.folds[0].valid is not None
    if has_levels or data.refits or data.table.groups is not None:
        # A validation row must not help its own level, time or group to look familiar.
        for member, fold in enumerate(data.folds[: data.n_members]):
            network._adapt(inputs.sampled_columns(data.table, seed, fold.train), member)
    return network


def _learner(setup: Setup, trainable: TrainableNetwork) -> GradientLearner:
    is_trained = setup.recipe.warm_start is not None
    return _NetworkLearner(trainable, [each.detach() for each in trainable.weights if is_trained])


class _NetworkLearner(GradientLearner):
    """Relaxes dropout and decay on a nearly noiseless target, where they would limit the fit."""

    def __init__(self, trainable: TrainableNetwork, incumbents: Sequence[Tensor]) -> None:
        super().__init__(trainable, incumbents)
        self._network, self._low_loss, data = trainable, -inf, self.problem.data
        if data.stop_set and (share := getattr(self.settings, "relax_below", None)):
            constant = fsum(member.loss_of_start(data.stop_set) for member in self.validating)
            if constant > 0:  # A user's loss may be negative.
                self._low_loss = share * constant

    def step(self) -> None:
        if fsum(member.lowest_loss for member in self.validating) < self._low_loss:
            self._network.dropout = 0.0
            self._optimization.set_decay(self.settings.weight_decay * 0.1)
        super().step()


PRETRAINING = Family(
    name="Pretrainer",
    title="Pretraining",
    summary="A TabNet encoder.",
    tasks={None: (defaults.PretrainSettings, "tabdet:TabNetPretrainer")},
    module=TabNet,
    resolve_folds=defaults.resolve_folds,
    learner=build_pretrainer,
    takes_cycles=True,
)
TABNET = Family(
    name="TabNet",
    title="TabNet",
    summary="A TabNet, from scratch or from a pretrained encoder.",
    tasks={
        CLASSIFICATION: (defaults.TabNetClassifierSettings, "tabdet:TabNetClassifier"),
        REGRESSION: (defaults.TabNetRegressorSettings, "tabdet:TabNetRegressor"),
        MULTITASK: (defaults.TabNetMultiTaskSettings, "tabdet:TabNetMultiTaskClassifier"),
    },
    module=TabNet,
    resolve_folds=defaults.resolve_folds,
    learner=build_learner,
    takes_cycles=True,
    pretraining=PRETRAINING,
)
