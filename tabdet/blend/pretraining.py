"""Pretraining a candidate's encoder on the blend's own table."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from tabdet.blend.candidates import OF_THE_BLEND
from tabdet.exact import rng
from tabdet.learning.fitted import Fitted
from tabdet.learning.learner import Stages
from tabdet.learning.prepare import Recipe, Setup
from tabdet.objectives.problem import Data
from tabdet.settings import seed_of, values_of, with_auto
from tabdet.table.matrix import dense
from tabdet.tabnet.learner import PRETRAINING
from tabdet.tabnet.settings import Architecture, PretrainSettings


def pretrain(candidate: Setup, changes: dict[str, Any]) -> Stages[Fitted]:
    """`changes` are the pretrainer's settings. Its seed and architecture follow the candidate's."""
    own = {name: value for name, value in changes.items() if name not in OF_THE_BLEND}
    given = PretrainSettings(**{"random_state": seed_of(candidate.settings), **own}, n_members=1)
    settings = with_auto(candidate.locate(given), **values_of(candidate.settings, Architecture))
    recipe, data = Recipe(PRETRAINING, None, given), _without_targets(candidate)
    learner = PRETRAINING.learner(replace(candidate, recipe=recipe, settings=settings, data=data))
    learner.stage = "pretraining"
    yield learner
    return Fitted(candidate.encoding, learner.result(), {}, {}, [], torch.empty(0), None, {}, {})


def _without_targets(setup: Setup) -> Data:
    """With one fold. One encoder serves all members, so it must learn nothing of the targets:
    columns of statistics keep their values, but on other rows."""
    data, table, seed = setup.data, setup.data.table, seed_of(setup.settings)
    values, first = dense(table.values).clone(), data.n_columns
    rows, donors = (rng.shuffled(rng.stream(seed, "donors", i), table.keys) for i in range(2))
    for step in setup.derivations:
        if step.uses_targets:
            columns = slice(first, first + step.width)
            values[rows, columns] = table.values[donors, columns]
        first += step.width
    added = data.added._replace(varying=(), by_member=())
    table = replace(table, values=values)
    return replace(data, table=table, folds=data.folds[:1], refits=False, added=added)
