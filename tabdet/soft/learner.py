"""The family of soft forests: boosting grows compact trees, and gradient descent tunes them."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tabdet.exact.compiler import use_kernels
from tabdet.exact.scatters import put_at
from tabdet.learning.chunks import in_chunks
from tabdet.learning.family import Family
from tabdet.learning.gradient_descent import GradientLearner, TrainingData, check_loss_takes_batches
from tabdet.learning.learner import Stages
from tabdet.learning.member_rows import MemberRows
from tabdet.learning.prepare import Setup
from tabdet.objectives import supervised
from tabdet.objectives.problem import Problem
from tabdet.parallel.process_group import ProcessGroup
from tabdet.soft import footprint
from tabdet.soft import settings as defaults
from tabdet.soft.forest import SoftForest
from tabdet.soft.joined import Joined
from tabdet.soft.passes import JointPass, Run
from tabdet.soft.settings import SoftSettings
from tabdet.table.target import CLASSIFICATION, REGRESSION
from tabdet.trees.autotune import Trials
from tabdet.trees.booster import Booster
from tabdet.trees.categories import for_warm_start, training_statistics
from tabdet.trees.features import Features
from tabdet.trees.settings import resolve_folds


def build_learner(setup: Setup) -> Stages[GradientLearner]:
    check_loss_takes_batches(setup.settings.loss)
    forest, data = setup.earlier_module(), setup.data
    source = forest and forest._source
    problem, settings = supervised.build(setup.encoding.target, data, setup.settings, source)
    if forest is None:
        footprint.require_room(setup, settings, len(problem.start))
        forest, settings = yield from _boost(setup, problem, settings)
    else:
        source.binner.features = for_warm_start(source.binner.features, problem, setup.has_new_rows)
    n_nodes = len(forest._source.left)
    footprint.require_room(setup, settings, len(problem.start), n_nodes)
    settings = defaults.resolve_training(settings, len(data.table), n_nodes, setup.stops_early)
    training = TrainingData(problem, settings, setup.hardware.device)
    trainable = _TrainableForest(forest, training, setup.hardware.group, settings.gate_width)
    untouched = [weights.detach() for weights in forest._flat_weights()]
    plateau = defaults.plateau(settings, training.batches.per_epoch)
    return GradientLearner(trainable, untouched, plateau)


def _boost(
    setup: Setup, problem: Problem, settings: SoftSettings
) -> Stages[tuple[SoftForest, SoftSettings]]:
    n_levels, device = setup.n_levels, setup.hardware.device
    boosting = defaults.for_boosting(settings, len(problem.data.table), len(problem.start))
    unconstrained = torch.zeros(len(n_levels), dtype=torch.float64)
    trials = Trials(problem, n_levels, boosting, unconstrained, device)
    forest, boosting = yield from trials.choose(stops_early=problem.data.stop_set is not None)
    yield (booster := Booster(forest, problem, boosting, unconstrained, device, stage="trees"))
    soft = SoftForest.from_forest(booster.result(), gate_width=0)
    return soft, defaults.with_trees_of(boosting, settings)


class _TrainingFeatures:
    """Rows' features, in which a row that a member trains on has its out-of-bucket statistics."""

    def __init__(self, features: Features, data: TrainingData) -> None:
        columns = features.statistics.flatten().tolist()
        # NaN keeps the usual statistic, and the last row stands for all evaluation sets.
        shape = len(data.problem.data.table) + 1, len(columns)
        held_out = torch.full(shape, torch.nan, dtype=torch.float32)
        for feature, rows, values in training_statistics(features, data.problem.data):
            held_out[rows, columns.index(feature)] = values.float()  # They were learnt as float32.
        self._features, self._held_out = features, held_out.to(data.device)
        self._columns = features.statistics.flatten().to(data.device)

    def __call__(self, values: Tensor, rows: Tensor) -> Tensor:
        X = values.index_select(1, self._features.numbers)
        if self._features.n_derived:
            X = torch.cat([X, self._features.without_gradient(values)], 1)
        if len(self._columns):
            own = self._held_out.index_select(0, rows.clamp(max=len(self._held_out) - 1))
            own = torch.where(own == own, own, X[:, self._columns])
            put_at(X, (..., self._columns), own)
        return X


class _TrainableForest:
    """See `Trainable`. A member whose splits are all hard starts at `gate_width`."""

    def __init__(
        self, forest: SoftForest, data: TrainingData, group: ProcessGroup | None, gate_width: float
    ) -> None:
        self.data, self._group, features = data, group, forest._source.binner.features
        layouts, members = forest._layouts, forest._flat_weights()
        self.update_factors = list(map(defaults.update_factors, layouts, members))
        varying = features.of_columns(data.problem.data.added.varying)
        self._X = MemberRows(data, varying, _TrainingFeatures(features, data))
        self._forest = forest.to(data.device)
        self.weights = nn.ParameterList(each.detach() for each in forest._flat_weights())
        for layout, weights in zip(forest._layouts, self.weights, strict=True):
            if not (widths := weights.detach().split(layout.sizes)[1]).any():
                widths.fill_(gate_width)
        self._joined: tuple[list[int], Joined] | None = None

    def forward(self, active: list[int], step: int) -> tuple[Tensor, Tensor]:
        rows = self.data.batches.at(step, active)
        leaf_sums = self._leaf_sums if use_kernels(rows.device) else self._joint_leaf_sums
        sums = leaf_sums({member: self.weights[member] for member in active}, rows)
        scores = (sums.detach() + self._forest._source.start[:, None]).transpose(0, 1)
        weight = self.data.weight[rows] * (1 / rows.shape[1])
        objective, *terms = self.data.loss_terms(scores, rows, weight)
        return sums, objective.slopes(*terms).unflatten(1, rows.shape).transpose(0, 1)

    def scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        start = self._forest._source.start[:, None]

        def of_chunk(part: Tensor) -> Tensor:
            return self._leaf_sums({member: weights}, part[None])[0] + start

        return in_chunks(of_chunk, rows, len(self._forest._source.binner.edges) + len(start), 1)

    def model(self, weights: Sequence[Tensor], is_constant: Sequence[bool]) -> SoftForest:
        model, members = copy.deepcopy(self._forest).cpu(), zip(weights, is_constant, strict=True)
        model._set_flat_weights([torch.zeros_like(w) if constant else w for w, constant in members])
        return model

    def importances(self, model: SoftForest) -> Tensor:
        return model._source.column_importances()

    def _leaf_sums(self, weights: dict[int, Tensor], rows: Tensor) -> Tensor:
        """(members, outputs, rows), for `rows` (members, rows)."""
        return self._forest._run(self._X.of(list(weights), rows), weights, self._group)

    def _joint_leaf_sums(self, weights: dict[int, Tensor], rows: Tensor) -> Tensor:
        members, n_outputs = list(weights), len(self._forest.center)
        X, flat = self._X.of(members, rows), torch.cat(list(weights.values()))
        if self._joined is None or self._joined[0] != members:
            layouts = [self._forest._layouts[member] for member in members]
            self._joined = members, Joined(layouts, X.shape[2], n_outputs)
        joint = JointPass(self._joined[1], flat, X, self._group)
        sums = Run.apply([joint], len(members) * n_outputs, None, flat)
        return sums.view(len(members), n_outputs, -1)


SOFT_FOREST = Family(
    name="SoftForest",
    title="Soft forest",
    summary="Boosted trees, softened and trained on by gradient descent.",
    tasks={
        CLASSIFICATION: (defaults.SoftClassifierSettings, "tabdet:SoftForestClassifier"),
        REGRESSION: (defaults.SoftRegressorSettings, "tabdet:SoftForestRegressor"),
    },
    module=SoftForest,
    resolve_folds=resolve_folds,
    learner=build_learner,
    fixed=("n_members", "boosting_rate", *defaults.TREE_SETTINGS),
)
