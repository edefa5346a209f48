"""The public LightningModules: the one adapter, bound to each family."""

from __future__ import annotations

from tabdet.blend.learner import BLEND
from tabdet.learning.family import Family
from tabdet.soft.learner import SOFT_FOREST
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.training.adapter import LearnerModule
from tabdet.trees.learner import BOOST


class BoostModule(LearnerModule, family=BOOST):
    """A step is a boosting round of every member, and an epoch is ten rounds."""


class SoftForestModule(LearnerModule, family=SOFT_FOREST):
    """Boosts a compact forest first. A step is then a batch for every member."""


class TabNetModule(LearnerModule, family=TABNET):
    """A step is a batch for every member."""


class BlendModule(LearnerModule, family=BLEND):
    """Trains the candidates first. A step then adds one share of weight to one of them."""


class PretrainModule(LearnerModule, family=PRETRAINING):
    """Learns to restore rows in which some cells were blanked or swapped for another row's."""


def module_for(family: Family) -> type[LearnerModule]:
    for known in LearnerModule.__subclasses__():
        if known._family is family:
            return known
    return type(f"{family.name}Module", (LearnerModule,), {}, family=family)
