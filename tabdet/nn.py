"""The models as plain `nn.Module`s: tensors in, tensors out."""

from tabdet.tabnet.network import TabNet
from tabdet.trees.forest import Forest

__all__ = ["Forest", "TabNet"]
