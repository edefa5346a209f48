"""What a family that is trained by gradient descent asks of the optimiser."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from tabdet.settings import FUNCTION, Auto, Rule, Settings, integer, number, one_of, setting


@dataclass(kw_only=True, eq=False)
class GradientSettings(Settings):
    max_epochs: int | Auto = setting(
        "auto",
        integer(1).or_one_of("auto"),
        "The most passes over the training rows in one fit. Early stopping usually ends it sooner. "
        '"auto" allows some thousands of batches, or fewer without early stopping.',
    )
    batch_size: int | Auto = setting(
        "auto",
        integer(1).or_one_of("auto"),
        'The rows in each step of gradient descent. "auto" is 256, or for TabNet 64 under 1,500 '
        "rows and 128 under 6,000.",
    )
    learning_rate: float | Auto = setting(
        "auto",
        number("(0, inf)").or_one_of("auto"),
        'The step size of the optimiser. "auto" is 0.01, and down to 0.003 for a TabNet classifier '
        "with few rows.",
    )
    weight_decay: float | Auto = setting(
        "auto",
        number("[0, inf)").or_one_of("auto"),
        "How strongly the matrices of a network, or the leaves of a soft forest, are pulled "
        'towards 0. "auto" is from 0.3 to 1 for TabNet, 0.02 for pretraining and 0 for a soft '
        "forest.",
    )
    optimizer: Any = setting(
        "adamw",
        FUNCTION.or_one_of("adamw", "adam"),
        '"adamw" is AdamW, and "adam" is Adam, whose weight_decay is an L2 penalty. A function of '
        "(parameters, lr=) may return any torch optimiser, but its results may differ between "
        "machines.",
    )
    betas: tuple[float, float] = setting(
        (0.9, 0.95),
        Rule(
            lambda value: number("[0, 1)").listed().accepts(value) and len(value) == 2,
            "two numbers in [0, 1)",
        ),
        'For "adamw" and "adam": the decay rates of the running means of the gradients and of '
        "their squares.",
    )
    max_gradient_norm: float | None = setting(
        None,
        number("(0, inf)").or_one_of(None),
        "Gradient clipping: a longer gradient is scaled down to this length. None does not clip.",
    )
    scheduler: Any = setting(
        None,
        FUNCTION.or_one_of("cosine", None),
        'How the learning rate changes. None keeps it constant, and "cosine" takes it to 0 at '
        "max_epochs. A function takes the optimiser and returns a torch scheduler.",
    )
    scheduler_interval: str = setting(
        "epoch",
        one_of("epoch", "step"),
        'Whether the scheduler moves after every "epoch" or every "step".',
    )

    def epochs_for(self, n_steps: int, n_rows: int) -> int:
        """Rounded up. `batch_size` must be resolved."""
        return -(-n_steps // -(-n_rows // int(self.batch_size)))


class UpdateFactors(NamedTuple):
    """What the optimiser does to each weight; all are (weights,)."""

    rate_factors: Tensor
    decay_factors: Tensor
    pulls: Tensor
