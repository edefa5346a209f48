"""From pytorch-tabnet's arguments to tabdet's settings."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor

# Why tabdet ignores some of pytorch-tabnet's and PGBM's arguments.
_IGNORED = {
    "there is no batch normalisation": ["virtual_batch_size", "momentum"],
    "the table stays on the device": ["num_workers", "pin_memory"],
    "the last batch is filled up": ["drop_last"],
    "importances are always computed": ["compute_importance"],
    "it is read from the data": ["cat_dims", "input_dim", "output_dim"],
    "the decoder is one linear layer": ["n_shared_decoder", "n_indep_decoder"],
    "pretraining has no sparsity penalty": ["the pretrainer's lambda_sparse"],
    "it is fixed": ["epsilon", "eps", "alpha", "beta", "the pretrainer's loss_fn"],
    "the spread is learnt from held-out rows": ["tree_correlation", "tree_correlations"],
    "every split that obeys the constraints is tried": ["monotone_iterations"],
}
MEANINGLESS = {name: reason for reason, names in _IGNORED.items() for name in names}
_EXACT_OPTIMISERS = {torch.optim.Adam: ("adam", 0.0), torch.optim.AdamW: ("adamw", 0.01)}
_already_named: set[str] = set()


def note_meaningless(arguments: Mapping[str, Any], unknown: Sequence[str] = ()) -> None:
    """Warn about given arguments that tabdet ignores, once per name and process."""
    names = [*(name for name in MEANINGLESS if arguments.get(name) is not None), *unknown]
    if new := [name for name in names if name not in _already_named]:
        _already_named.update(new)
        reasons = ", ".join(f"{name} ({MEANINGLESS.get(name, 'unknown')})" for name in new)
        warnings.warn(f"These have no meaning in tabdet, and are ignored: {reasons}.", stacklevel=4)


def optimiser_settings(kind: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if kind is None and given is None:
        return {}
    kind = kind or torch.optim.Adam
    params: dict[str, Any] = {"lr": 0.02} if given is None else dict(given)
    rate = params.pop("lr", None) or kind([torch.zeros(1)], **params).defaults["lr"]
    changes_the_rule = any(params.get(n) for n in ("amsgrad", "maximize", "decoupled_weight_decay"))
    if kind not in _EXACT_OPTIMISERS or changes_the_rule:
        return {"optimizer": partial(kind, **params), "learning_rate": rate, "weight_decay": 0.0}
    note_meaningless(params)
    name, usual_decay = _EXACT_OPTIMISERS[kind]
    return {
        "optimizer": name,
        "learning_rate": rate,
        "weight_decay": params.get("weight_decay", usual_decay),
        "betas": tuple(params.get("betas", (0.9, 0.999))),
    }


def optimiser_arguments(used: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `optimiser_settings`, for a loaded model. Files hold only exact optimisers."""
    if "optimizer" not in used:
        return {}
    kinds = {name: kind for kind, (name, _) in _EXACT_OPTIMISERS.items()}
    params = {"lr": used["learning_rate"]} | {key: used[key] for key in ("weight_decay", "betas")}
    return {"optimizer_fn": kinds[used["optimizer"]], "optimizer_params": params}


def scheduler_settings(kind: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    params = dict(given or {})
    interval = "step" if params.pop("is_batch_level", False) else "epoch"
    return {"scheduler": kind and partial(kind, **params), "scheduler_interval": interval}


def named_sets(eval_set: Sequence[Any], names: Sequence[str] | None) -> dict[str, Any]:
    names = names or [f"val_{number}" for number in range(len(eval_set))]
    if len(set(names)) != len(eval_set) or len(names) != len(eval_set):
        raise ValueError(f"eval_name must have a name for each of the {len(eval_set)} sets.")
    return dict(zip(names, eval_set, strict=True))


def sample_weight(weights: Any, y: Any) -> Any:
    """pytorch-tabnet samples rows by these weights. Weighting the loss has the same expectation."""
    if not isinstance(weights, Integral | Mapping):
        return weights
    if weights == 0:
        return None
    if y is None or not (weights == 1 or isinstance(weights, Mapping)):
        raise ValueError(
            "weights must be 0, a weight for each row, or for a classifier 1 or a dict by class."
        )
    return compute_sample_weight("balanced" if weights == 1 else weights, y)


def metric(choice: Any) -> Any:
    if isinstance(choice, str):
        return "log_loss" if choice == "logloss" else choice
    return _Score(choice() if isinstance(choice, type) else choice)


def loss(function: Any) -> Any:
    if isinstance(function, Sequence):
        return list(map(loss, function))
    return "auto" if function is None or _is_built_in(function) else partial(_losses, function)


class _Score:
    def __init__(self, scorer: Any) -> None:
        self._scorer, self.__name__, self.higher_is_better = scorer, scorer._name, scorer._maximize

    def __call__(self, y: Tensor, prediction: Tensor, weight: Tensor) -> float:
        return self._scorer(y.numpy(force=True), prediction.numpy(force=True))


def _losses(function: Any, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Per-row losses and derivatives from a float32 mean loss that takes one logit per class.

    The gradient is returned explicitly, so that sample weights can scale it row by row.
    """
    with torch.enable_grad():
        scores = raw = raw.detach().requires_grad_()
        if y.is_floating_point():
            scores, y = raw.view(len(y), -1), y.view(len(y), -1).float()
        elif raw.ndim == 1:
            scores = torch.stack([raw * -0.5, raw * 0.5], 1)
        mean = function(scores.float(), y).mean()
        (gradient,) = torch.autograd.grad(mean * len(y), raw)
    return mean.detach().expand(len(y)), gradient, torch.zeros_like(gradient)


def _is_built_in(function: Callable[..., Any]) -> bool:
    """Whether this is torch's version of a default loss, which tabdet's exact one replaces."""
    if type(function) is torch.nn.CrossEntropyLoss:
        return function.weight is None and not function.label_smoothing
    stock = torch.nn.functional
    return type(function) is torch.nn.MSELoss or function in (stock.cross_entropy, stock.mse_loss)


def widest(widths: Any) -> int | None:
    """tabdet embeds all categories in one width."""
    return int(np.max(widths)) if widths is not None and np.size(widths) else None
