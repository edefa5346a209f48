"""What a family that is trained by gradient descent asks of the optimiser."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from tabdet.settings import FUNCTION, Auto, Rule, Settings, integer, number, one_of, setting


@dataclass(kw_only=True, eq=False)
class GradientSettings(Settings):
    max_epochs: int | Auto = setting(
        "auto", integer(1).or_one_of("auto"), "The most passes over the training rows in one fit."
    )
    batch_size: int | Auto = setting("auto", integer(1).or_one_of("auto"), "Rows in a step.")
    learning_rate: float | Auto = setting(
        "auto", number("(0, inf)").or_one_of("auto"), "The optimiser's rate."
    )
    weight_decay: float | Auto = setting(
        "auto",
        number("[0, inf)").or_one_of("auto"),
        "The decay of a network's matrices, or of a forest's leaves.",
    )
    optimizer: Any = setting(
        "adamw",
        FUNCTION.or_one_of("adamw", "adam"),
        '"adamw"; "adam", whose weight_decay is an L2 penalty; or a function of (parameters, lr=) '
        "that returns a torch optimiser.",
    )
    betas: tuple[float, float] = setting(
        (0.9, 0.95),
        Rule(
            lambda value: number("[0, 1)").listed().accepts(value) and len(value) == 2,
            "two numbers in [0, 1)",
        ),
        'For "adamw" and "adam", how slowly the means of gradients and of their squares move.',
    )
    max_gradient_norm: float | None = setting(
        None, number("(0, inf)").or_one_of(None), "A longer gradient is scaled down to this length."
    )
    scheduler: Any = setting(
        None,
        FUNCTION.or_one_of("cosine", None),
        'None keeps the rate constant, and "cosine" takes it to 0 at max_epochs. A function takes '
        "the optimiser and returns a torch scheduler.",
    )
    scheduler_interval: str = setting(
        "epoch", one_of("epoch", "step"), 'When the scheduler moves: every "epoch" or "step".'
    )

    def epochs_for(self, n_steps: int, n_rows: int) -> int:
        """Rounded up. `batch_size` must be resolved."""
        return -(-n_steps // -(-n_rows // int(self.batch_size)))


class UpdateFactors(NamedTuple):
    """What the optimiser does to each weight; all are (weights,)."""

    rate_factors: Tensor
    decay_factors: Tensor
    pulls: Tensor
