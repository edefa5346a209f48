"""Short runs of boosting that settle which derived columns a fit gets, whatever its family."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import torch

from tabdet.derived import dates, screening, statistics
from tabdet.derived.crosses import Cross, Factor, Relative
from tabdet.derived.statistics import Terms
from tabdet.derived.widening import widened
from tabdet.exact import rng
from tabdet.learning import long_tables
from tabdet.learning.derivation import DatesAndText, with_dates_and_text
from tabdet.learning.learner import Stages
from tabdet.learning.prepare import Setup
from tabdet.objectives import supervised
from tabdet.parallel import workers
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.table.sparse_matrix import gathered
from tabdet.trees import autotune, trial_sample
from tabdet.trees import settings as defaults
from tabdet.trees.booster import Booster
from tabdet.trees.initial_forest import initial_forest

_MOST_CROSSES = 3
_MOST_OUTPUTS = 3
_FEWEST_ROWS = 500
_SCREENED_ROWS = 30_000
_FEW_VALUES = 100
_PERIODS = 3600, 6 * 3600, dates.SECONDS_IN_A_DAY, 7 * dates.SECONDS_IN_A_DAY
_REACH = 2  # See `Factor.reach`.
_BASE_TREES = {
    "n_estimators": 60,
    "learning_rate": 0.3,
    "max_leaf_nodes": 7,
    "min_samples_leaf": 20,
}
# Crosses are picked from many, and part of their gain is only that a short run gets further.
_LEAST_GAIN, _NOISE_IN_ROWS = 0.015, 80  # beside what `is_better` asks of any trial
# Crosses take much memory for each row, so over this range they must gain ever more, up to all.
_ROWS_TO_FADE = 1_000_000, 10_000_000
_LEAST_GAIN_OF_PARTS = {dates.SHORT_CYCLES: 0.005, dates.SEASONS: 0.05}


def with_derived_columns(given: Setup) -> Stages[Setup]:
    if given.encoding.target is None:
        return with_dates_and_text(given)
    setup, score = yield from _dates_and_text(given)
    if setup.recipe.warm_start is None:
        result = yield from _search(setup, score)
    else:
        inherited = [each for each in setup.inherited_derivations if isinstance(each, Cross)]
        base = (yield from _base(setup)) if inherited and setup.learns_statistics else None
        result = _with_steps(setup, inherited, base)
    n_crosses = sum(isinstance(each, Cross | Relative) for each in result.derivations)
    return replace(result, settings=replace(result.settings, n_crosses=n_crosses))


def _dates_and_text(given: Setup) -> Stages[tuple[Setup, float | None]]:
    """The setup with columns from dates and text, and the score of its trial if there was one."""
    deriving, score = DatesAndText(given), None
    setup = deriving.setup_with(text_columns := deriving.text_columns)
    if deriving.sure_text_columns != text_columns and _suits_trials(given):
        plainer = deriving.setup_with(deriving.sure_text_columns)
        score, its_score = (yield from _score(setup)), (yield from _score(plainer))
        if autotune.is_better(its_score, score, given.data):
            setup, score, text_columns = plainer, its_score, deriving.sure_text_columns
    if given.data.time is not None and given.stops_early and deriving.has_parts(dates.PARTS):
        return (yield from _for_forecasts(deriving, text_columns))
    return setup, score


def _for_forecasts(deriving: DatesAndText, text_columns: list[int]) -> Stages[tuple[Setup, float]]:
    """Calendar parts must pay on the latest rows. Seasons must pay well, since they would also
    take the credit for a change of level, and then repeat it."""
    kept: tuple[int, ...] = ()
    best = deriving.setup_with(text_columns, kept)
    best_score = yield from _score(best)
    for parts, least in _LEAST_GAIN_OF_PARTS.items():
        if deriving.has_parts(parts):
            score = yield from _score(setup := deriving.setup_with(text_columns, kept + parts))
            if score < best_score - least * abs(best_score):
                best, best_score, kept = setup, score, kept + parts
    return best, best_score


def _search(setup: Setup, score: float | None) -> Stages[Setup]:
    """`score` is that of a trial without crosses, if there has been one."""
    wanted = setup.settings.n_crosses
    if not wanted or setup.recipe.pretrained or (wanted == "auto" and not _suits_crosses(setup)):
        return setup
    factors, numbers, categories = _candidates(setup)
    if len(factors) < 2 and not (numbers and categories):
        return setup
    base = yield from _base(tried := _sampled(setup))
    gains = base.result().column_importances().tolist()
    ranked = screening.Candidates(
        sorted(factors, key=lambda factor: -gains[factor.column]),
        sorted(numbers, key=lambda column: -gains[column]),
        sorted(categories, key=lambda column: -gains[column]),
    )
    sample, most = _to_screen(base), _MOST_CROSSES if wanted == "auto" else wanted
    with workers.joined(None):
        found = screening.best(sample, ranked, setup.data.sources, most, setup.interactions.allows)
    if not found:
        return setup
    # Relative numbers come first, so that a warm start can add them with the dates' columns.
    found = sorted(found, key=lambda each: each.uses_targets)
    crossed = _with_steps(tried, copy.deepcopy(found), base)
    if wanted == "auto":
        before = (yield from _score(tried)) if score is None else score
        after = yield from _score(crossed)
        if not autotune.is_better(after, before, tried.data, _least_gain(setup.origin["n_rows"])):
            return setup
    if tried is setup:
        return crossed
    needs_base = any(each.uses_targets for each in found)
    return _with_steps(setup, found, (yield from _base(setup)) if needs_base else None)


def _least_gain(n_rows: int) -> float:
    """The share of the loss that crosses must remove."""
    first, last = _ROWS_TO_FADE
    noise = _NOISE_IN_ROWS / min(n_rows, long_tables.USUAL_ROWS)
    return _LEAST_GAIN + noise + max(0, n_rows - first) / (last - first)


def _sampled(setup: Setup) -> Setup:
    """`setup` itself if it is small enough, or a sample already."""
    if setup.origin["n_rows"] <= long_tables.USUAL_ROWS:
        return setup
    target = setup.encoding.target
    assert target is not None
    whole_groups = supervised.needs_whole_groups(setup.settings.loss, target)
    data = trial_sample.of_data(setup.data, target, seed_of(setup.settings), whole_groups)
    return replace(setup, data=data, origin=setup.origin | {"n_rows": long_tables.USUAL_ROWS})


def _suits_trials(setup: Setup) -> bool:
    return setup.stops_early and defaults.suits_trials(setup.origin["n_rows"])


def _suits_crosses(setup: Setup) -> bool:
    assert setup.encoding.target is not None
    wants_plain_columns = setup.is_additive or getattr(setup.settings, "n_pairs", None) == 0
    has_rows = _FEWEST_ROWS <= setup.origin["n_rows"] < _ROWS_TO_FADE[1]
    fits = has_rows and setup.encoding.target.n_scores <= _MOST_OUTPUTS
    return fits and _suits_trials(setup) and not wants_plain_columns


def _candidates(setup: Setup) -> tuple[list[Factor], list[int], list[int]]:
    """Factors of crosses, and the numbers and categories of relative numbers."""
    data, schema, constrained = setup.data, setup.encoding.schema, setup.constrained
    sample = quantiles.sampled_columns(data.table, seed_of(setup.settings))
    of_text = range(data.n_columns, data.n_columns + data.added.n_of_text)
    factors, numbers, categories = [], [], []
    by_column = zip(setup.n_levels, data.sources, quantiles.n_distinct(sample), strict=True)
    for column, (n_levels, own, n_values) in enumerate(by_column):
        if n_values < 2 or column in of_text or any(constrained[at] for at in own):
            continue
        kind = schema.kinds[column] if column < data.n_columns else None
        if kind == "datetime":
            if data.time is None and column in setup.settings.date_features:
                factors += [Factor(*each, column) for each in product((0, _REACH), _PERIODS)]
        elif n_levels or (n_values <= _FEW_VALUES and column != data.time):
            factors.append(Factor.plain(column))
            if n_levels and column not in schema.open_ended:
                categories.append(column)
        if kind == "number" and n_values > 10 and column != data.time:
            numbers.append(column)
    return factors, numbers, categories


def _to_screen(base: Booster) -> screening.Sample:
    data, terms = base.problem.data, Terms.at(base.problem, base.training_scores(0))
    rows = data.table.sample(rng.stream(seed_of(base.settings), "crosses"), _SCREENED_ROWS)
    values, parts = gathered(data.table.values[rows]), (terms.by_row, statistics.buckets(data, 0))
    by_row, bucket = (workers.concatenate(part[rows]) for part in parts)
    return screening.Sample(values, terms._replace(by_row=by_row), bucket)


def _with_steps(setup: Setup, steps: Sequence[Any], base: Booster | None) -> Setup:
    """Without a `base`, crosses keep what they have learnt."""
    data, seen = setup.data, {}
    if base is not None and (crosses := [each for each in steps if each.uses_targets]):
        scores = map(base.training_scores, range(len(base.members)))
        terms = [Terms.at(base.problem, raw) for raw in scores]
        seen = {each: each.learn(data.table.values, terms, data) for each in crosses}
    return replace(setup, data=widened(data, steps, seen), derivations=(*setup.derivations, *steps))


def _base(setup: Setup) -> Stages[Booster]:
    """Small trees for each member, whose residuals the crosses learn. Larger ones would fit the
    cells themselves, and leave each row's residual in those of its neighbours."""
    n_members = None if len(statistics.distinct_trains(setup.data)) > 1 else 1
    return (yield from _run(setup, n_members, **_BASE_TREES))


def _score(setup: Setup) -> Stages[float]:
    n_members = defaults.trial_members(setup.origin["n_rows"])
    return autotune.mean_score((yield from _run(_sampled(setup), n_members)))


def _run(setup: Setup, n_members: int | None, **changes: Any) -> Stages[Booster]:
    """With the first members alone, or with all."""
    problem, _ = supervised.build(setup.encoding.target, setup.data, setup.settings)
    problem = problem if n_members is None else problem.with_members(n_members)
    n_rows, seed = setup.origin["n_rows"], seed_of(setup.settings)
    # Free trees would take for themselves what constrained ones can only get from a cross.
    interaction_cst = getattr(setup.settings, "interaction_cst", None)
    usual = defaults.BoostSettings(random_state=seed, interaction_cst=interaction_cst)
    usual = defaults.resolve_limits(usual, n_rows, True, 0)
    usual = autotune.shortened(defaults.with_plain_trees(usual, n_rows), problem)
    settings, device = replace(usual, **changes), setup.hardware.device
    forest = initial_forest(problem, setup.n_levels, settings)
    free = torch.zeros(len(setup.n_levels), dtype=torch.float64)
    yield (booster := Booster(forest, problem, settings, free, device, stage="trials"))
    return booster
