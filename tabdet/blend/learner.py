"""The family of blends: each candidate trains in turn, and then a `Selection` weighs them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from tabdet.blend import candidates, default_list
from tabdet.blend import settings as defaults
from tabdet.blend.candidates import OF_THE_BLEND, Candidate
from tabdet.blend.model import Blend
from tabdet.blend.pretraining import pretrain
from tabdet.blend.selection import Selection, Trained
from tabdet.learning import gpu_memory, row_memory, warm_start
from tabdet.learning.ensemble_learner import MAIN_STAGE
from tabdet.learning.family import Family
from tabdet.learning.finalize import finalize
from tabdet.learning.fitted import Fitted
from tabdet.learning.learner import Stages
from tabdet.learning.prepare import Recipe, Setup
from tabdet.objectives import losses, supervised
from tabdet.settings import values_of
from tabdet.table.target import CLASSIFICATION, REGRESSION


def build_learner(setup: Setup) -> Stages[Selection]:
    problem, settings = supervised.build(setup.encoding.target, setup.data, setup.settings)
    sizes = setup.origin["n_rows"], len(setup.n_levels), len(problem.start)
    classifies = setup.recipe.task == CLASSIFICATION
    entries = settings.estimators or default_list.entries(settings.effort, *sizes, classifies)
    listed = candidates.read(entries, setup.recipe.task)
    listed = candidates.able(listed, settings, any(setup.constrained))
    setups = []
    for each in listed:  # all first, so that most mistakes show before any training
        with _blaming(each):
            setups.append(_setup_of(each, setup, settings.loss))
    trained: list[Trained] = []
    for number, (each, own) in enumerate(zip(listed, setups, strict=True), 1):
        earlier = None if settings.estimators else [other.fitted for other in trained]
        label = f"candidate {number} of {len(listed)}, {each.name}"
        with _blaming(each):
            trained.append((yield from _labelled(_train(each, own, earlier), label)))
    resolved = replace(settings, estimators=[each.entry for each in trained])
    estimate = partial(_to_weigh_on_gpu, setup, trained, len(problem.start))
    gpu_memory.require_room(estimate, "Weighing the candidates", setup.hardware.device)
    return Selection(problem, resolved, trained, setup.hardware.device)


def _to_weigh_on_gpu(setup: Setup, trained: list[Trained], n_outputs: int) -> int:
    """Bytes. The held-out scores are scaled, and paired."""
    held_out = sum(raw.nbytes for each in trained for raw in each.held_out)
    watching = row_memory.for_watching(setup.data, n_outputs)
    return 2 * (held_out + watching) + row_memory.while_scoring_on_gpu(setup.data, n_outputs)


def _setup_of(candidate: Candidate, blend: Setup, loss: Any) -> Setup:
    """The blend's tables and folds, with the candidate's settings."""
    family, task, target = candidate.family, blend.recipe.task, blend.encoding.target
    kind = family.tasks[task][0]
    own = {name: v for name, v in candidate.changes.items() if name not in OF_THE_BLEND}
    shared = [name for name in values_of(blend.settings) if hasattr(kind, name) and name not in own]
    given = kind(**own, **{name: getattr(blend.recipe.settings, name) for name in shared})
    settings = replace(blend.locate(given), **{n: getattr(blend.settings, n) for n in shared})
    assert target is not None
    if losses.entry(settings.loss, target).link != losses.entry(loss, target).link:
        raise ValueError(
            f"The raw scores of loss={settings.loss!r} cannot be averaged with those of the "
            f"blend's loss={loss!r}: the link differs."
        )
    if (earlier := _earlier(candidate, blend.recipe.warm_start)) is not None:
        if "loss" not in earlier.settings and not callable(settings.loss):
            raise ValueError("Its loss was a function, which no file holds: set loss again.")
        settings = warm_start.continued(settings, earlier.settings, family.fixed, family.inherited)
    encoder = candidate.encoder
    return replace(blend, recipe=Recipe(family, task, given, earlier, encoder), settings=settings)


def _earlier(candidate: Candidate, blend: Fitted | None) -> Fitted | None:
    """The candidate of this name in the blend to continue. One that it dropped starts afresh."""
    if blend is None:
        return None
    board = zip(blend.origin["leaderboard"], blend.settings["estimators"], strict=True)
    kept = [(row, entry) for row, entry in board if row["weight"]]
    for module, (row, entry) in zip(blend.module.candidates, kept, strict=True):  # type: ignore[arg-type]
        if (entry["name"], entry["model"]) == (candidate.name, candidate.family.name):
            origin = {name: v for name, v in blend.origin.items() if name != "center"}
            origin |= {"center": row["center"]} if row["center"] else {}
            shared = {name: v for name, v in blend.settings.items() if name != "loss"}
            return replace(blend, module=module, settings=shared | entry, origin=origin)
    return None


def _train(candidate: Candidate, setup: Setup, earlier: list[Fitted] | None) -> Stages[Trained]:
    """`earlier` are the default list's candidates so far. The user's own train as they are."""
    if isinstance(candidate.pretrainer, dict) and setup.recipe.warm_start is None:
        encoder = yield from pretrain(setup, candidate.pretrainer)
        setup = replace(setup, recipe=setup.recipe._replace(pretrained=encoder))
    setup = default_list.with_tried_settings(setup, earlier or [])
    learner = yield from setup.recipe.family.start(setup)
    learner.should_stop = default_list.stop_rule(setup, earlier) if earlier else None
    yield learner
    # Nobody can act on a warning about a default candidate, and its weight shows any harm.
    warn = partial(_warn, candidate.name) if earlier is None else lambda message: None
    fitted = finalize(setup, learner, warn)
    fitted.derived.assign(0, [])  # The blend holds them for all.
    entry = _entry(candidate, fitted.settings)
    if learner.is_stopped:  # With this limit it would end at the same point.
        entry["max_epochs"] = learner.n_steps // learner.steps_per_epoch
    return Trained.of(learner, fitted, entry)


def _entry(candidate: Candidate, resolved: dict[str, Any]) -> dict[str, Any]:
    """For `settings_`, in the form that `estimators` takes."""
    entry: dict[str, Any] = {"name": candidate.name, "model": candidate.family.name}
    if isinstance(candidate.pretrainer, dict):
        entry["pretrainer"] = candidate.pretrainer
    shared = {each.name for kind, _ in BLEND.tasks.values() for each in fields(kind)}
    overridden = {"loss", "patience", *candidate.changes}.difference(OF_THE_BLEND)
    return entry | {n: v for n, v in resolved.items() if n in overridden or n not in shared}


@contextmanager
def _blaming(candidate: Candidate) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the candidate {candidate.name}: {error}") from error


def _labelled(stages: Stages[Trained], label: str) -> Stages[Trained]:
    """For the progress bar."""
    try:
        while True:
            learner: Any = next(stages)
            learner.stage = label if learner.stage == MAIN_STAGE else f"{label}: {learner.stage}"
            yield learner
            del learner  # Free its memory before the next stage takes some.
    except StopIteration as end:
        return end.value


def _warn(name: str, message: str) -> None:
    warnings.warn(f"{message} (In the candidate {name}.)", ConvergenceWarning, stacklevel=1)


BLEND = Family(
    name="Blend",
    title="Blend",
    summary="A weighted mean of boosted trees, TabNet and a soft forest.",
    tasks={
        CLASSIFICATION: (defaults.BlendClassifierSettings, "tabdet:BlendClassifier"),
        REGRESSION: (defaults.BlendRegressorSettings, "tabdet:BlendRegressor"),
    },
    module=Blend,
    resolve_folds=defaults.resolve_folds,
    learner=build_learner,
    takes_cycles=True,
    reconcile=candidates.reconciled,
)
