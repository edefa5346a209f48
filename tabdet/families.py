"""The registry of model families. Model files and the command line look them up here."""

from tabdet.blend.learner import BLEND
from tabdet.soft.learner import SOFT_FOREST
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.trees.learner import BOOST

FAMILIES = {family.name: family for family in (BOOST, TABNET, SOFT_FOREST, BLEND, PRETRAINING)}
