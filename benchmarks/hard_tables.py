"""Generated regression tables of the kinds that mislead validation or strain fixed-point sums."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    weight: np.ndarray | None = None
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(*(None if part is None else part.take(rows, axis=0) for part in self))


class Task(NamedTuple):
    train: Rows
    test: Rows
    settings: dict[str, Any] = {}  # noqa: RUF012  # that a user would pass for such a table


Generator = Callable[[np.random.RandomState, int, int], Task]  # of training and test rows


def _smooth(rng: np.random.RandomState, n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 5)), columns=list("abcde"))
    return X, (np.cos(2 * X.a) * 2 + X.b * (X.c > 0) + 0.5 * X.d.abs()).to_numpy()


def _split(rows: Rows, n_train: int, **settings: Any) -> Task:
    return Task(*map(rows.take, np.split(np.arange(len(rows.y)), [n_train])), settings)


def _plain(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    X, signal = _smooth(rng, n_train + n_test)
    return _split(Rows(X, signal + rng.normal(size=len(X))), n_train)


def three_copies(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    task = _plain(rng, n_train // 2, n_test)
    return task._replace(train=task.train.take(np.arange(n_train // 2).repeat(3)))


def bootstrap(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    task = _plain(rng, n_train, n_test)
    return task._replace(train=task.train.take(rng.randint(n_train, size=n_train)))


def equal_by_chance(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    codes = rng.randint(0, [3, 4, 2], (n_train + n_test, 3))
    y = rng.normal(0, 10, (3, 4, 2))[tuple(codes.T)] + rng.normal(0, 6, len(codes))
    return _split(Rows(pd.DataFrame(codes, columns=list("abc")), y.round(1)), n_train)


def _with_levels(rows_per_level: int) -> Generator:
    def generate(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
        X, signal = _smooth(rng, n_train + n_test)
        n_levels = n_train // rows_per_level
        level, sizes = rng.randint(n_levels, size=len(X)), rng.lognormal(3, 0.8, n_levels)
        y = sizes[level] * (1 + 0.08 * signal + 0.1 * rng.normal(size=len(X)))
        return _split(Rows(X.assign(item=pd.Categorical(level)), y), n_train)

    return generate


def heavy_target(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    X, signal = _smooth(rng, n_train + n_test)
    return _split(Rows(X, np.exp(0.4 * signal + 0.6 * rng.normal(size=len(X)))), n_train)


def outliers(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    X, signal = _smooth(rng, n_train + n_test)
    return _split(Rows(X, signal + rng.standard_t(2, len(X))), n_train, loss="absolute_error")


def heavy_weights(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    task = _plain(rng, n_train, n_test)
    return task._replace(train=task.train._replace(weight=1 + rng.pareto(1.5, n_train)))


def mostly_zero(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    X, signal = _smooth(rng, n_train + n_test)
    happens = rng.rand(len(X)) < 1 / (1 + np.exp(1.5 - 0.7 * signal))
    return _split(Rows(X, happens * rng.gamma(4, 25, len(X))), n_train)


def claims(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    return mostly_zero(rng, n_train, n_test)._replace(settings={"loss": "tweedie"})


def groups(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    """Test rows are of new groups, which a column tells apart."""
    X, signal = _smooth(rng, n_train + n_test)
    group = np.arange(len(X)) // 10
    effect, trait = rng.normal(size=(2, group[-1] + 1))[:, group]
    y = signal + effect + 0.5 * rng.normal(size=len(X))
    return _split(Rows(X.assign(trait=trait), y, None, group), n_train)


def drift(rng: np.random.RandomState, n_train: int, n_test: int) -> Task:
    """The test rows are the next fifth of the time, in which an effect goes on changing."""
    X, signal = _smooth(rng, n_train + n_test)
    time = np.concatenate([rng.uniform(0, 1, n_train), rng.uniform(1, 1.2, n_test)])
    y = signal + time * (1 + 1.5 * X.e.to_numpy()) + 0.7 * rng.normal(size=len(X))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((time * 1000).astype(int), "D")
    return _split(Rows(X.assign(day=days), y), n_train, time_column="day")


GENERATORS: dict[str, Generator] = {
    "three copies": three_copies,
    "bootstrap": bootstrap,
    "equal by chance": equal_by_chance,
    "60 rows a level": _with_levels(60),
    "20 rows a level": _with_levels(20),
    "6 rows a level": _with_levels(6),
    "heavy target": heavy_target,
    "outliers": outliers,
    "heavy weights": heavy_weights,
    "mostly zero": mostly_zero,
    "claims": claims,
    "groups": groups,
    "drift": drift,
}


def fit(model: Any, task: Task) -> Any:
    X, y, weight, groups = task.train
    return model.set_params(**task.settings).fit(X, y, sample_weight=weight, groups=groups)


def score_name(task: Task) -> str:
    return "mae" if task.settings.get("loss") == "absolute_error" else "rmse"


def error(task: Task, predictions: np.ndarray) -> float:
    misses = abs(task.test.y - predictions)
    return float(misses.mean() if score_name(task) == "mae" else np.sqrt((misses**2).mean()))


def honesty(model: Any, task: Task) -> tuple[float, float]:
    """What 90% intervals cover, and the validation score over the test score."""
    X, y = task.test[:2]
    low, high = model.predict_interval(X, 0.9).T
    claimed = model.validation_scores_[score_name(task)]
    return float(np.mean((low <= y) & (y <= high))), claimed / error(task, model.predict(X))
