"""Calibrating a classifier: the scale of its logits, and its prediction sets.

The scaling goes into the module's buffers `unit` and `center`, so all that reads the module, such
as SHAP values, agrees with the probabilities.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tabdet.exact import rng
from tabdet.learning import held_out, platt
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.fitted import Fitted, Inputs, Runtime
from tabdet.learning.member_noise import Pairs
from tabdet.learning.member_scores import final_scores
from tabdet.learning.platt import Scaling, Scored
from tabdet.learning.prediction_sets import PredictionSets
from tabdet.learning.prepare import Setup
from tabdet.objectives import gaps, links
from tabdet.objectives.tasks import losses_and_class_weights, weigh_classes
from tabdet.parallel import workers
from tabdet.settings import seed_of
from tabdet.table.table import Table
from tabdet.table.target import Target

MOST_ROWS, MOST_SCORES = 10_000, 2_000_000  # in the sample of held-out rows
_N_FOLDS = 8


def on_held_out_rows(setup: Setup, learner: EnsembleLearner, fitted: Fitted) -> Fitted:
    """With the scaling and the sets. It changes the module, and the learner's members to match."""
    problem, target, data = learner.problem, fitted.target, setup.data
    if not held_out.has_rows(learner):
        return fitted
    table, (first, second) = held_out.table_of(data), held_out.by_row(learner, problem.unscaled)
    size = min(MOST_ROWS, MOST_SCORES // target.n_outputs)
    source = rng.stream(seed_of(setup.settings), "sets")
    rows, labels = gaps.sample(table, source, size, ~first[:, 0].isnan())
    offset = torch.zeros_like(first) if table.offset is None else table.offset
    own = (first - offset)[rows], (second - offset)[rows], offset[rows], labels, table.weight[rows]
    first, second, all_offsets, all_labels, weight = map(workers.concatenate, own)
    firsts, seconds = (
        _by_task(target, raw, all_offsets, all_labels, weight) for raw in (first, second)
    )
    losses, class_weights = losses_and_class_weights(learner.settings, len(target.each_task))
    tasks = zip(firsts, seconds, losses, class_weights, strict=True)
    found = [_calibrate_task(setup, at, *task) for at, task in enumerate(tasks)]
    fitted = _with_scalings(fitted, learner, [scaling for scaling, _ in found])
    of_true_classes = _by_row([true for _, true in found], all_labels)
    if not data.eval_sets:  # With one, these are the finished model's already.
        inputs = Inputs(data.inputs[rows], None if table.offset is None else offset[rows])
        finished = workers.concatenate(_of_true_classes(fitted, inputs, labels))
        of_true_classes = torch.cat([of_true_classes, finished], 1)
    with workers.joined(None):  # Every worker has gathered all of these rows.
        return replace(fitted, sets=PredictionSets().learn(of_true_classes, weight))


def _calibrate_task(
    setup: Setup, at: int, first: Scored, second: Scored, loss: Any, class_weight: Any
) -> tuple[Scaling, Tensor]:
    """The scaling of task number `at`, and under it each row's probability of its true class.
    `first` and `second` are as from `held_out.by_row`."""
    data, scaling = setup.data, Scaling.by(1.0, first)
    if not len(first.weight):
        return scaling, first.weight
    # The probabilities are to follow any class_weight, while sets cover rows as they come.
    weight = first.weight * _class_weights(class_weight, setup, at)[first.labels[0].long()]
    first, second = first._replace(weight=weight), second._replace(weight=weight)
    has_two = ~second.raw[0].isnan()
    pairs = Pairs(first.take(has_two), second.take(has_two), data.n_members)
    repeats_training = setup.origin["eval_sets"][-1:] == [setup.origin["data"]]
    if not repeats_training:
        # Shifts would undo a user's own loss, or follow the mix of classes in an eval_set or
        # in the latest rows.
        may_shift = len(first.raw) > 1 and not callable(loss) and not data.members_share_validation
        shrunk = first._replace(raw=first.raw * (1 / pairs.factor_ratio()))
        scaling = platt.choose(shrunk, may_shift)
    return scaling, pairs.denoised(first.of_true_class(scaling), scaling)


def _class_weights(choice: Any, setup: Setup, at: int) -> Tensor:
    """(classes,), for one task."""
    assert setup.encoding.target is not None
    task, table = setup.encoding.target.each_task[at], setup.data.table
    return weigh_classes(choice or {}, task, replace(table, target=table.target[:, at, None]))


def _with_scalings(fitted: Fitted, learner: EnsembleLearner, scalings: list[Scaling]) -> Fitted:
    module: Any = fitted.module
    _rescale(module, scalings)
    if (module.unit == 1).all():
        return fitted
    problem, members = learner.problem, learner.validating
    for member in members:
        raw, rows = member.best_raw.cpu(), member.watched[problem.data.stop_set or ""].rows.cpu()
        offset = 0.0 if problem.offset is None else problem.offset[:, rows]
        raw = (raw - offset) * module.unit[:, None] + module.center[:, None] + offset
        member.rescore(raw.to(member.best_raw.device))
    origin = fitted.origin | {"scaling": [module.unit.tolist(), module.center.tolist()]}
    origin["scores_before_scaling"] = fitted.scores
    return replace(fitted, scores=final_scores(problem, members), origin=origin)


def _of_true_classes(fitted: Fitted, rows: Inputs, labels: Tensor) -> Tensor:
    """(rows, tasks): their probabilities."""
    if not len(labels):  # A worker may have no row.
        return labels
    sizes = [task.n_outputs for task in fitted.target.each_task]
    shares = zip(
        fitted.predictions(rows, Runtime()).split(sizes, 1), labels.split(1, 1), strict=True
    )
    true = torch.cat([p.gather(1, own.nan_to_num().long()) for p, own in shares], 1)
    return torch.where(labels == labels, true, torch.nan)


def on_fresh_rows(fitted: Fitted, table: Table, on: Runtime) -> Fitted:
    """A copy that is calibrated on these rows, in place of any earlier fresh ones."""
    module: Any = copy.deepcopy(fitted.module)
    for buffer, values in zip(
        (module.unit, module.center), fitted.origin.get("scaling", (1, 0)), strict=True
    ):
        buffer.copy_(buffer.new_tensor(values))
    fitted = replace(fitted, module=module)
    raw = fitted.apply(nn.Module.__call__, table.values, on)
    offset = torch.zeros_like(raw) if table.offset is None else table.offset
    links.check_offset(offset, raw.shape[1])
    tasks = _by_task(fitted.target, raw, offset, table.target, table.weight)
    scalings = [platt.choose(task, may_shift=True) for task in tasks]
    _rescale(module, scalings)
    fold = rng.draw(rng.stream(0, "calibration"), table.originals) % _N_FOLDS
    folds = [fold[known] for known in ~table.target.T.isnan()]
    true = _by_row(list(map(_cross_fitted, tasks, scalings, folds)), table.target)
    sets = PredictionSets(is_conformal=True).learn(true, table.weight)
    return replace(fitted, sets=sets)


def _cross_fitted(task: Scored, scaling: Scaling, fold: Tensor) -> Tensor:
    """(rows,): each true class's probability, under a scaling that has not seen the row. One that
    has would flatter it, and the sets would cover too little."""
    true = task.of_true_class(scaling)
    for at in range(_N_FOLDS) if (scaling.factors != 1).any() else ():
        own, others = task.take(fold == at), task.take(fold != at)
        if len(own.weight) and len(others.weight):
            refitted = Scaling.by(platt.fit_factor(others), others)
            refitted = platt.fit_each_class(others, refitted) if scaling.shifts.any() else refitted
            true[fold == at] = own.of_true_class(refitted)
    return true


def _by_task(
    target: Target, raw: Tensor, offset: Tensor, labels: Tensor, weight: Tensor
) -> list[Scored]:
    """The tensors have a row for each row. A task gets those where it has a label."""
    sizes = [task.n_scores for task in target.each_task]
    parts = zip(raw.T.split(sizes), offset.T.split(sizes), labels.T.split(1), strict=True)
    return [Scored(*own, weight).take(~own[2][0].isnan()) for own in parts]


def _by_row(by_task: list[Tensor], labels: Tensor) -> Tensor:
    """(rows, tasks), from a value for each of a task's labels. Gaps stay NaN."""
    found = labels.T.clone(memory_format=torch.contiguous_format)
    found[found == found] = torch.cat(by_task)
    return found.T


def _rescale(module: Any, scalings: Sequence[Scaling]) -> None:
    factors, shifts = map(torch.cat, zip(*scalings, strict=True))
    module.unit.mul_(factors)
    module.center.mul_(factors).add_(shifts)
