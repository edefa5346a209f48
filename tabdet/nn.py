"""The models as plain `nn.Module`s: tensors in, tensors out."""

import tabdet.blend.model  # noqa: F401  (An exported program may hold a blend.)
from tabdet.soft.forest import SoftForest
from tabdet.tabnet.network import TabNet
from tabdet.trees.forest import Forest

__all__ = ["Forest", "SoftForest", "TabNet"]
