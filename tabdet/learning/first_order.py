"""A guard for backward passes that are written by hand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Make a backward pass raise if it is itself differentiated. With torch's
    `once_differentiable`, a Hessian or a gradient penalty could be silently wrong."""

    def checked(*arguments: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "This model has first-order gradients only: create_graph must be False."
            )
        return backward(*arguments)

    return checked
