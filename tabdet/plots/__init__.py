"""Pictures of a fitted model. They need matplotlib, which the extra `plots` installs.

Each function draws on the axes `ax`, or on a new figure, and returns the axes.
"""

try:
    import matplotlib as _matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("tabdet.plots needs matplotlib: pip install matplotlib") from error

from tabdet.plots._charts import (
    calibration,
    importances,
    intervals,
    learning_curves,
    masks,
    survival_curves,
)
from tabdet.plots._tree import tree

__all__ = [
    "calibration",
    "importances",
    "intervals",
    "learning_curves",
    "masks",
    "survival_curves",
    "tree",
]
