"""What all estimators share: one path to the trainer, and the fitted attributes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from tabdet import model_files
from tabdet.estimators import placement
from tabdet.files.file_rows import FileRows
from tabdet.learning import gpu_memory
from tabdet.learning.family import Family
from tabdet.learning.fitted import Fitted, Runtime
from tabdet.learning.prepare import Recipe
from tabdet.parallel import threads
from tabdet.settings import (
    BOOLEAN,
    CHECKPOINT_INTERVAL,
    Rule,
    check,
    integer,
    number,
    require,
    setting,
    values_of,
)
from tabdet.table.columns import open_table

_WORKER_OPTIONS = {"devices", "num_nodes", "strategy"}
N_JOBS = Rule(
    lambda value: value is None or (integer(-(2**16)).accepts(value) and value != 0),
    "None or an integer other than 0",
)


def _lightning(kind: str, method: str) -> Rule:
    def accepts(value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        return value is None or value is False or all(hasattr(item, method) for item in items)

    return Rule(accepts, f"a Lightning {kind}, a list of them, or None")


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(BaseEstimator):
    """The fields here say how a fit runs. None of them changes the model, except `warm_start`."""

    _family: ClassVar[Family]
    _task: ClassVar[str | None] = None
    _trainer_options: ClassVar[dict[str, Any]] = {}  # see `run_with`
    _notes: ClassVar[dict[str, Any]] = {}
    __setattr__ = object.__setattr__  # Unlike other settings, an estimator's can be changed.

    device: str = setting(
        "auto",
        placement.DEVICE,
        'Where to train and predict. "auto" trains on a GPU if that is likely to be faster, and '
        "else on the CPU.",
    )
    n_jobs: int | None = setting(
        None,
        N_JOBS,
        "The threads for each worker process. None shares torch's number of threads among the "
        "workers, and -1 uses all cores. The model is the same with any number.",
    )
    n_workers: int = setting(
        1,
        integer(1, 2**16),
        "The processes to train in. On CUDA, each needs a GPU of its own. The model is the same "
        "with any number.",
    )
    checkpoint_dir: Any = setting(
        None,
        Rule(lambda value: isinstance(value, str | PathLike), "a path").or_one_of(None),
        "A folder for checkpoints. After a crash, the same call of fit resumes from the last one.",
    )
    checkpoint_interval: float = setting(
        CHECKPOINT_INTERVAL, number("[0, inf)"), "The seconds between checkpoints."
    )
    verbose: int = setting(
        1,
        Rule(lambda value: BOOLEAN.accepts(value) or integer(-1).accepts(value), "an integer"),
        "1 shows a progress bar, and 0 nothing.",
    )
    warm_start: bool = setting(
        False,
        BOOLEAN,
        "Whether a further fit continues the fitted model, keeping its columns, bins and classes. "
        "Otherwise each fit starts afresh.",
    )
    callbacks: Any = setting(
        None,
        _lightning("Callback", "setup"),
        "Callbacks to run during a fit. These very objects are called, not copies of them.",
    )
    logger: Any = setting(
        None,
        _lightning("Logger", "log_metrics"),
        "Where to log the settings and the scores, such as a CSVLogger or an MLFlowLogger.",
    )

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
        eval_set: Any = None,
        sharded: bool = False,
    ) -> Self:
        """Train the model on a table.

        It starts afresh, unless `warm_start` is set. If it fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or path
            The table, of shape (n_rows, n_columns). It may hold numbers, categories, text, dates
            and missing values. A path names a CSV or Parquet file, folder or pattern, which may be
            larger than memory. `y`, `sample_weight`, `groups` and `offset` then name its columns.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets: classes, numbers, a ranker's relevances, or a survival model's times and
            events.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the loss. A row of weight 0 is treated as absent.
        groups : array-like of shape (n_rows,), default=None
            A label for each row, such as its customer. Rows with one label stay together when rows
            are held out for validation. For a ranker, it is the row's query.
        offset : array-like of shape (n_rows,) or (n_rows, n_outputs), default=None
            Added to each row's raw score, which is the prediction before any link function. An
            example is the logarithm of an exposure. In tools that pass only X and y, use
            `offset_column` instead.
        eval_set : tuple, or list or dict of tuples, default=None
            Rows to validate on, in place of holding some out: `(X, y)`, `(X, y, weight)` or in full
            `(X, y, weight, offset, groups)`. A dict gives the sets names. The last set decides
            early stopping. The scores of a set named "train" replace those of the training rows.
        sharded : bool, default=False
            For boosting under torchrun: whether each process passes only its own rows.

        Returns
        -------
        self
            The estimator, fitted.
        """
        check(self)
        placement.require(self.device)
        # Lightning takes seconds to import, and only training needs it.
        from tabdet.training.data import TableDataModule
        from tabdet.training.gpu_errors import is_gpu_failure

        extras = {"sample_weight": sample_weight, "groups": groups, "offset": offset}
        data = TableDataModule(X, y, **extras, eval_set=eval_set, sharded=sharded)
        arguments = self._module_arguments(data)
        device = self._training_device(data.rows.X)
        if self.device == "auto" and device.type != "cpu":
            try:
                with gpu_memory.checked():
                    return self._train(arguments, copy.copy(data), device)
            except RuntimeError as error:
                if not is_gpu_failure(error):
                    raise
                placement.warn_of_failure(device, error)
            placement.release(device)  # Until here, the error held on to that fit's tensors.
            device = torch.device("cpu")
        return self._train(arguments, data, device)

    def _train(self, arguments: dict[str, Any], data: Any, device: torch.device) -> Self:
        from tabdet.training.modules import module_for
        from tabdet.training.trainer import Trainer

        module = module_for(self._family)(self._task, **arguments)
        module._notes = self._notes
        devices = placement.local_devices(device, self.n_workers)
        is_cuda = devices[0].type == "cuda"
        options = {
            "accelerator": devices[0].type,
            "devices": [each.index for each in devices] if is_cuda else len(devices),
            "num_nodes": self.n_workers // len(devices),
            "checkpoint_dir": self.checkpoint_dir,
            "checkpoint_interval": self.checkpoint_interval,
            "n_jobs": self.n_jobs,
            "seed": getattr(self, "random_state", None) or 0,
            "callbacks": self.callbacks,
            "logger": self.logger or False,
            "enable_progress_bar": self.verbose > 0,
        }
        # The module's `setup` encodes X and builds the learner, whose steps the trainer then takes.
        Trainer(**options | self._trainer_options).fit(module, datamodule=data)
        self._fitted: Fitted = module.fitted
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model and its settings to one file, which `tabdet.load` reads.

        Parameters
        ----------
        path : str or path
            The file to write. An existing one is replaced.
        """
        check_is_fitted(self)
        model_files.save(self, path)

    def to_onnx(
        self, path: str | PathLike[str], coverage: float = 0.9, *, times: Any = None
    ) -> None:
        """Export the model as one ONNX file, to serve it without torch or tabdet.

        The file has an input for each column, and gives the very same answers as the model. Its
        outputs are `prediction`; `probabilities` for a classifier; `std` and `interval` for a
        regressor that has them; and `survival` for a survival model. It needs the package onnx.

        Parameters
        ----------
        path : str or path
            The file to write.
        coverage : float in (0, 1), default=0.9
            For a regressor, the share of true targets that `interval` should hold.
        times : list of float, default=None
            For a survival model, the times at which to give `survival`. None picks up to 20, which
            the file lists.
        """
        require("coverage", coverage, number("(0, 1)"))
        if self._result.encoding.target is None:
            raise ValueError(
                f"A {type(self).__name__} has no predictions to export. Fine-tune it first."
            )
        if times is not None and self._result.baseline is None:
            raise ValueError(f"times is for survival models, and this is a {type(self).__name__}.")
        wanted = None if times is None else listed_numbers("times", times, "[0, inf)")
        if find_spec("onnx") is None:
            raise ImportError("to_onnx needs two more packages: pip install onnx onnxruntime")
        from tabdet.export import onnx_file

        onnx_file.write(self._result, path, coverage, wanted)

    @property
    def fingerprint_(self) -> str:
        """str: A SHA-256 hash of all that was learnt. Equal fingerprints mean equal predictions."""
        return self._result.fingerprint

    @property
    def module_(self) -> nn.Module:
        """torch.nn.Module: The fitted model, which maps encoded rows to raw scores."""
        return self._result.module

    @property
    def history_(self) -> dict[str, list[float]]:
        """dict of lists: The scores after each round or epoch of the last fit.

        Each is the mean over the members, under a name such as "train_loss" or "valid_loss".
        """
        return self._result.history

    @property
    def validation_scores_(self) -> dict[str, float]:
        """dict: The members' mean scores on the rows that decided early stopping.

        It is empty if there were no such rows.
        """
        return dict(self._result.scores)

    @property
    def settings_(self) -> dict[str, Any]:
        """dict: The settings that were used, with the seed and what each "auto" became."""
        return dict(self._result.settings)

    @property
    def n_iter_(self) -> np.ndarray:
        """ndarray of shape (n_members,): The rounds or epochs that each member kept.

        For a blend, it counts the changes of the weights instead.
        """
        return np.array(self._result.n_iter)

    @property
    def feature_importances_(self) -> np.ndarray:
        """ndarray of shape (n_columns,): How much the model uses each column.

        It is the column's share of the trees' gain, or of the network's attention.
        """
        return self._by_column(self._result.importances, 0).copy()

    @property
    def n_features_in_(self) -> int:
        """int: The number of columns that `fit` had."""
        return len(self._result.encoding.columns.kinds)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """ndarray of shape (n_columns,): The names of the columns, if `fit` had names."""
        names = self._result.encoding.columns.names
        if names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on a data frame.")
        return np.array(names, dtype=object)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if self._trainer_options or self._notes:  # The command line's --trainer.*, for every fold.
            run_with(twin, self._trainer_options, **self._notes)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def _settings(self) -> Any:
        """The arguments that steer learning, apart from those that say how a fit runs."""
        kind = self._family.tasks[self._task][0]
        return kind(**values_of(self, kind))

    def _module_arguments(self, data: Any) -> dict[str, Any]:
        return {"warm_start": self._fit_to_continue(), **values_of(self._settings)}

    def _fit_to_continue(self) -> Fitted | None:
        return getattr(self, "_fitted", None) if self.warm_start else None

    @property
    def _result(self) -> Fitted:
        if not hasattr(self, "_fitted"):
            check_is_fitted(self)
        return self._fitted

    def _suits_gpu(self, n_rows: int, n_columns: int, n_threads: int) -> bool:
        return False

    def _training_device(self, X: Any = None) -> torch.device:
        if self.device != "auto":
            return torch.device(self.device)
        # Workers might choose differently, and a user's function may count on the CPU.
        has_workers = self.n_workers > 1 or _WORKER_OPTIONS & set(self._trainer_options)
        has_functions = Recipe(self._family, self._task, self._settings).has_functions
        if X is None or has_workers or has_functions or not placement.has_gpu():
            return torch.device("cpu")
        if not placement.can_start_again(self.callbacks):
            return torch.device("cpu")
        n_rows, n_columns = X.shape() if isinstance(X, FileRows) else open_table(X).shape
        with threads.limited_to(threads.from_n_jobs(self.n_jobs)):
            pays = self._suits_gpu(n_rows, n_columns, threads.available())
        is_native = getattr(self, "arithmetic", None) == "native"
        return placement.best_gpu(is_native) if pays else torch.device("cpu")

    def _by_column(self, by_input: Tensor, dim: int) -> np.ndarray:
        """With an entry for each column of X along `dim`, which is 0 for an `offset_column`."""
        return self._result.encoding.offset_columns.widen(by_input, dim).numpy()

    def _encode(self, X: Any) -> Tensor:
        return self._result.encode(X, type(self).__name__)

    def _apply(self, X: Any, function: Callable[[Any, Tensor], Tensor]) -> Tensor:
        return self._result.apply(function, self._encode(X), runtime_of(self))


def fitted_of(estimator: TableEstimator) -> Fitted:
    """For the rest of tabdet. This and the next two are functions, to keep them out of the API."""
    return estimator._result


def runtime_of(estimator: TableEstimator) -> Runtime:
    """The CPU stands in for an absent GPU, bit for bit."""
    gpu = torch.device(estimator.device) if str(estimator.device).startswith("cuda") else None
    is_present = gpu is not None and placement.is_present(gpu)
    return Runtime(gpu if is_present else None, threads.from_n_jobs(estimator.n_jobs))


def run_with(estimator: Any, trainer_options: dict[str, Any], **notes: Any) -> None:
    """Give an estimator's fits more `Trainer` arguments, and notes to keep in `Fitted.origin`."""
    estimator._trainer_options, estimator._notes = trainer_options, notes


def listed_numbers(name: str, given: Any, interval: str) -> Tensor:
    """(n,), float64. One number is a list of one."""
    found = np.atleast_1d(given)
    if found.ndim != 1 or found.dtype.kind == "m" or not all(map(number(interval).accepts, found)):
        raise ValueError(f"{name} must be a list of numbers in {interval}, not {given!r}.")
    return torch.from_numpy(found.astype(np.float64))
