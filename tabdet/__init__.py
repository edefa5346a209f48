"""Learning from tables in PyTorch: same data, same settings, same bits, anywhere."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabdet import compat, exact, nn, scorers
    from tabdet import dask as dask
    from tabdet import plots as plots
    from tabdet.estimators.boost import BoostClassifier, BoostRegressor
    from tabdet.estimators.cross_validation import cross_validate
    from tabdet.estimators.files import load
    from tabdet.estimators.soft import SoftForestClassifier, SoftForestRegressor
    from tabdet.estimators.tabnet import (
        TabNetClassifier,
        TabNetMultiTaskClassifier,
        TabNetPretrainer,
        TabNetRegressor,
    )
    from tabdet.training.boost import BoostModule
    from tabdet.training.data import TableDataModule
    from tabdet.training.pretrain import PretrainModule
    from tabdet.training.soft import SoftForestModule
    from tabdet.training.tabnet import TabNetModule
    from tabdet.training.trainer import Trainer

__version__ = "0.2.0"
__all__ = [
    "BoostClassifier",
    "BoostModule",
    "BoostRegressor",
    "PretrainModule",
    "SoftForestClassifier",
    "SoftForestModule",
    "SoftForestRegressor",
    "TabNetClassifier",
    "TabNetModule",
    "TabNetMultiTaskClassifier",
    "TabNetPretrainer",
    "TabNetRegressor",
    "TableDataModule",
    "Trainer",
    "compat",
    "cross_validate",
    "exact",
    "load",
    "nn",
    "scorers",
]

# Names are imported on first use: torch takes seconds to import, and Lightning as long again.
_HOMES = {
    "BoostClassifier": "estimators.boost",
    "BoostRegressor": "estimators.boost",
    "SoftForestClassifier": "estimators.soft",
    "SoftForestRegressor": "estimators.soft",
    "TabNetClassifier": "estimators.tabnet",
    "TabNetMultiTaskClassifier": "estimators.tabnet",
    "TabNetPretrainer": "estimators.tabnet",
    "TabNetRegressor": "estimators.tabnet",
    "cross_validate": "estimators.cross_validation",
    "load": "estimators.files",
    "BoostModule": "training.boost",
    "PretrainModule": "training.pretrain",
    "SoftForestModule": "training.soft",
    "TabNetModule": "training.tabnet",
    "TableDataModule": "training.data",
    "Trainer": "training.trainer",
}


def __getattr__(name: str) -> Any:
    if name not in (*__all__, "dask", "plots"):  # `import *` must not need the extras.
        raise AttributeError(f"module 'tabdet' has no attribute {name!r}")
    if name not in _HOMES:
        return _import_module(f"tabdet.{name}")
    if _HOMES[name].startswith("training"):
        _import_module("tabdet.training.global_state").import_lightning()
    return getattr(_import_module(f"tabdet.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
