"""An axis of dates whose labels never meet."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import dates, rcParams
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from tabdet.table.cells import as_date, is_missing

_CHARACTER = 0.7  # a wide one, as a share of the font's size


class _SpacedDates(dates.AutoDateLocator):
    """matplotlib's own counts ticks whatever the room, and puts the 29th right beside the 1st."""

    def __call__(self) -> Any:
        ticks = np.asarray(super().__call__())
        ax: Any = getattr(self.axis, "axes", None)
        labels = dates.ConciseDateFormatter(self, self.tz).format_ticks(list(ticks))
        size = FontProperties(size=rcParams["xtick.labelsize"]).get_size_in_points()
        room = (max(map(len, labels), default=0) + 0.5) * _CHARACTER * size * ax.figure.dpi / 72
        places = ticks * ax.bbox.width / np.ptp(ax.get_xlim())
        kept: list[int] = []
        # The longer labels name a new month or year, so they go first.
        for at in sorted(range(len(ticks)), key=lambda at: -len(labels[at])):
            if (abs(places[kept] - places[at]) >= room).all():
                kept.append(at)
        return ticks[sorted(kept)]


def with_dates_read(x: np.ndarray) -> np.ndarray:
    """Dates in any form as NumPy's. As text, each would get a label of its own."""
    if x.dtype.kind not in "OU":
        return x
    is_present = np.array([not is_missing(cell) for cell in x])
    moments = [as_date(cell) for cell in x[is_present].tolist()]
    if not moments or any(moment is None for moment in moments):
        return x
    read = np.full(len(x), "NaT", "M8[us]")
    read[is_present] = moments
    return read


def label_dates(ax: Axes, zone: Any) -> None:
    locator = _SpacedDates(zone, minticks=3)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
