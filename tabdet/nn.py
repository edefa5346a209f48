"""The models as plain `nn.Module`s: tensors in, tensors out."""

from tabdet.soft.forest import SoftForest
from tabdet.tabnet.network import TabNet
from tabdet.trees.forest import Forest

__all__ = ["Forest", "SoftForest", "TabNet"]
