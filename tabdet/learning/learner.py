"""A learner trains in small steps, so that one loop can show, interrupt and checkpoint any fit."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class Learner(Protocol):
    @property
    def is_done(self) -> bool: ...

    def step(self) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        """What the steps have changed, as tensors and plain values. It holds nothing about rows."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """For a new learner that was built from the same data and settings."""

    def result(self) -> Any: ...


# A generator that yields learners and returns a T. It goes on when the learner is done.
Stages = Generator[Learner, None, T]


class Chain(Generic[T]):
    """A learner that runs stages one after another. Starting the next stage is a step too.

    A generator cannot be saved. So the state lists the states of all stages so far, and loading
    it runs the generator again, without any of their steps.
    """

    def __init__(self, stages: Stages[T], *, is_resumable: bool = False) -> None:
        self._stages, self._is_resumable = stages, is_resumable
        self._finished: list[dict[str, Any]] = []
        self.current: Learner | None = None
        self.is_done, self.n_steps = False, 0
        self.is_whole = True  # not within a step, nor after one that failed

    def step(self) -> None:
        self.is_whole = False
        if self.current is None or self.current.is_done:
            self._start_next()
        else:
            self.current.step()
        self.is_whole, self.n_steps = True, self.n_steps + 1

    def state_dict(self) -> dict[str, Any]:
        assert self._is_resumable
        return {"stages": self._finished + ([self.current.state_dict()] if self.current else [])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for own in state["stages"]:
            self._start_next()
            assert self.current is not None
            self.current.load_state_dict(own)

    def result(self) -> T:
        """Takes any steps that are left."""
        while not self.is_done:
            self.step()
        return self._result

    def _start_next(self) -> None:
        if self.current is not None and self._is_resumable:
            self._finished.append(self.current.state_dict())
        self.current = None  # Free its memory before the next stage takes some.
        try:
            self.current = next(self._stages)
        except StopIteration as end:
            self._result: T = end.value
            self.is_done = True
