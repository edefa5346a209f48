"""Calendar parts of dates, and differences between date columns.

All is integer arithmetic on seconds since 1970, in the Gregorian calendar and on the UTC clock.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.derived.base import Derivation
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import cos_pi
from tabdet.exact.primitives import Values, to_float
from tabdet.parallel import threads
from tabdet.table import quantiles

HOUR, WEEKDAY, DAY, MONTH, DAY_OF_YEAR, WEEK_OF_MONTH = PARTS = range(6)
SHORT_CYCLES, SEASONS = (HOUR, WEEKDAY, DAY, WEEK_OF_MONTH), (MONTH, DAY_OF_YEAR)
PLAIN, COSINE, SINE = range(3)
SECONDS_IN_A_DAY = 86_400
_PERIODS = 24, 7, 31, 12, 366, 5  # in the part's own unit; each part counts from 0
_CYCLE_DAYS = 1, 7, 31, 365, 365, 31
_CYCLIC = HOUR, WEEKDAY, DAY_OF_YEAR
_FARTHEST = 2.0**53
_MOST_DATES_TO_SUBTRACT = 4
_ROWS_PER_THREAD = 2**13


class Calendar(Derivation):
    kind, setting = "calendar", "date_features"

    def __init__(self, column: int = 0, parts: Sequence[tuple[int, int]] = ()) -> None:
        """Each of `parts` is a part and its form."""
        super().__init__([column])
        self.parts: Tensor = nn.Buffer(torch.tensor(parts, dtype=torch.int64).view(-1, 2))

    @property
    def width(self) -> int:
        return len(self.parts)

    def only(self, parts: Collection[int]) -> Calendar:
        return Calendar(int(self.columns), [own for own in self.parts.tolist() if own[0] in parts])

    def forward(self, X: Tensor) -> Tensor:
        if use_kernels(X.device):
            out = np.empty((len(X), self.width))
            run = partial(
                _calendar_kernel, X.detach().contiguous().numpy(), self.parts.numpy(), out
            )
            threads.over_ranges(run, len(out), _ROWS_PER_THREAD)
            return torch.from_numpy(out)
        seconds = X.detach()[:, 0]
        parts, columns = calendar_parts(seconds), []
        for part, form in self.parts.tolist():
            turns = parts[part] * (1 / _PERIODS[part]) - 0.25 * (form == SINE)
            half_turns = torch.minimum(turns.abs(), 1.0 - turns) * 2.0
            columns.append(parts[part] if form == PLAIN else cos_pi(half_turns))
        return torch.where((seconds == seconds)[:, None], torch.stack(columns, 1), torch.nan)


class Difference(Derivation):
    kind, setting = "difference", "date_features"

    def forward(self, X: Tensor) -> Tensor:
        return X[:, 1:] - X[:, :1]


def whole_seconds(seconds: Tensor) -> Tensor:
    """int64, rounded down. A missing value gives 0."""
    seconds = torch.where(seconds == seconds, seconds, 0.0).clamp(-_FARTHEST, _FARTHEST)
    return seconds.long() - (seconds < seconds.long().double()).long()


@formula
def whole_second(seconds: float) -> int:
    """`whole_seconds` for a kernel, and a value that is not missing."""
    return int(np.floor(min(max(seconds, -_FARTHEST), _FARTHEST)))


def calendar_parts(seconds: Tensor) -> list[Tensor]:
    """Each part as float64. The hour has a fraction, and weeks start on Monday."""
    return list(_parts_of(whole_seconds(seconds)))


@formula
def _parts_of(whole: Values) -> tuple[Values, ...]:
    days = whole // SECONDS_IN_A_DAY
    # Years that start on 1 March end with their leap day. They repeat after 400, or 146,097 days.
    in_era = (days + 719_468) % 146_097
    year = (in_era - in_era // 1460 + in_era // 36_524 - in_era // 146_096) // 365
    since_march = in_era - (year * 365 + year // 4 - year // 100)
    month = (since_march * 5 + 2) // 153
    day = since_march - (month * 153 + 2) // 5
    # Every year counts a 29 February, so that a holiday has one number.
    day_of_year = (since_march + 60) % 366
    hour = to_float(whole % SECONDS_IN_A_DAY) * (1 / 3600)
    weekday, of_year = to_float((days + 3) % 7), to_float((month + 2) % 12)
    return hour, weekday, to_float(day), of_year, to_float(day_of_year), to_float(day // 7)


@kernel
def _calendar_kernel(
    X: np.ndarray, parts: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for row in range(start, stop):
        if np.isnan(X[row, 0]):
            for at in range(len(parts)):
                out[row, at] = np.nan
            continue
        found = _parts_of(whole_second(X[row, 0]))
        for at in range(len(parts)):
            part, form = parts[at, 0], parts[at, 1]
            out[row, at] = found[part]
            if form != PLAIN:
                turns = found[part] * (1 / _PERIODS[part]) - 0.25 * (form == SINE)
                out[row, at] = cos_pi(min(abs(turns), 1.0 - turns) * 2.0)


def calendar(column: int, seconds: np.ndarray, n_cycles: float, is_cyclic: bool) -> Calendar:
    """The parts that vary in a sample of the column, which must span `n_cycles` of their cycle.

    Within a single cycle a part only repeats the date, and would mislead about later ones.
    """
    ordered = quantiles.sorted_present(seconds)
    span, chosen = float(ordered[-1] - ordered[0]) if len(ordered) else 0.0, []
    for part, values in enumerate(calendar_parts(torch.from_numpy(ordered))):
        n_values = len(np.unique(values.numpy()))
        if n_values > 1 and span >= n_cycles * _CYCLE_DAYS[part] * SECONDS_IN_A_DAY:
            has_cycle = is_cyclic and part in _CYCLIC and n_values > 2
            chosen += [(part, form) for form in (PLAIN, COSINE, SINE)[: 3 if has_cycle else 1]]
    return Calendar(column, chosen)


def differences(
    columns: Sequence[int], sample: np.ndarray, may_meet: Callable[[Collection[int]], bool]
) -> list[Difference]:
    """Between the dates that move together most closely, as an order's and its delivery's do.

    `sample` is (columns, rows).
    """
    spreads = {}
    for first, second in filter(may_meet, combinations(columns, 2)):
        gaps = quantiles.sorted_present(sample[second] - sample[first])
        if len(gaps) and gaps[0] < gaps[-1]:
            spreads[first, second] = gaps[-1 - len(gaps) // 10] - gaps[len(gaps) // 10]
    chosen, used = [], set[int]()
    for pair in sorted(spreads, key=spreads.__getitem__):
        if len(used.union(pair)) <= _MOST_DATES_TO_SUBTRACT:
            chosen.append(Difference(pair))
            used.update(pair)
    return chosen
