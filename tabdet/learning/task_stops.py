"""For several labels whose trees are apart: the round at which each validated best.

With one stop for all, a rare label that overfits at once would cut the others short.
"""

from __future__ import annotations

from math import fsum, inf
from typing import NamedTuple

from tabdet.objectives.problem import Problem

# Of the tasks' mean loss. That of a constant label falls for ever, by less and less.
_LEAST_GAIN = 1e-5


class TaskStops(NamedTuple):
    """Each list has an entry for each task."""

    n_scores: list[int]
    n_best: list[int]
    lowest: list[float]

    @classmethod
    def of(cls, problem: Problem) -> TaskStops | None:
        """None unless there are tasks. A metric and a forecast judge them all together."""
        tasks = problem.target.tasks if problem.target else ()
        if not tasks or problem.metric or problem.data.refits:
            return None
        return cls([task.n_scores for task in tasks], [0] * len(tasks), [inf] * len(tasks))

    def after(self, n_done: int, losses: list[float]) -> TaskStops:
        """A task without validation rows, whose loss is 0, follows the one that goes furthest."""
        margin = _LEAST_GAIN * abs(fsum(losses)) / len(losses)
        gains = [loss < lowest - margin for loss, lowest in zip(losses, self.lowest, strict=True)]
        n_best, lowest = [*self.n_best], [*self.lowest]
        for at, loss in enumerate(losses):
            if gains[at] or (loss == 0 and any(gains)):
                n_best[at], lowest[at] = n_done, loss
        return self._replace(n_best=n_best, lowest=lowest)

    def by_score(self) -> list[int]:
        """`n_best` for each raw score."""
        both = zip(self.n_best, self.n_scores, strict=True)
        return [n_best for n_best, size in both for _ in range(size)]
