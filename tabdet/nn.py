"""The models as plain torch modules, for your own training loop or network."""

import tabdet.blend.model  # noqa: F401  (An exported program may hold a blend.)
from tabdet.soft.forest import SoftForest
from tabdet.tabnet.network import TabNet
from tabdet.trees.forest import Forest

__all__ = ["Forest", "SoftForest", "TabNet"]
