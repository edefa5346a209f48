"""Accuracy and honesty on hard tables. It fails if boosting has over 1.05 of LightGBM's error.

python benchmarks/robustness.py [--only lightgbm honesty] [--rows 6000] [--draws 3]
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from statistics import geometric_mean

import hard_tables
import numpy as np
from hard_tables import Task
from measuring import Row, show

import tabdet

TEST_ROWS, MOST_ERROR = 20_000, 1.05
ROUNDS = {"n_estimators": 200, "learning_rate": 0.05}
PLAIN = {"max_leaf_nodes": 31, "min_samples_leaf": 20, "subsample": 1, "max_features": 1}
PLAIN |= {"validation_fraction": None, "verbose": 0}
OBJECTIVES = {None: "l2", "absolute_error": "l1", "tweedie": "tweedie"}


def draws(generate: hard_tables.Generator, options: argparse.Namespace) -> Iterator[Task]:
    for seed in range(options.draws):
        yield generate(np.random.RandomState(seed), options.rows, TEST_ROWS)


def error_over_lightgbm(task: Task) -> float:
    """One model of each, with equal settings and no validation."""
    from lightgbm import LGBMRegressor

    ours = hard_tables.fit(tabdet.BoostRegressor(**ROUNDS, **PLAIN), task)
    X, X_test = (
        rows.X.astype(dict.fromkeys(rows.X.select_dtypes("datetime"), "int64")) for rows in task[:2]
    )
    objective = OBJECTIVES[task.settings.get("loss")]
    peer = LGBMRegressor(**ROUNDS, objective=objective, reg_lambda=1, verbose=-1)
    peer.fit(X, task.train.y, sample_weight=task.train.weight)
    errors = [hard_tables.error(task, p) for p in (ours.predict(task.test.X), peer.predict(X_test))]
    return errors[0] / errors[1]


def against_lightgbm(options: argparse.Namespace) -> Iterator[Row]:
    worst = 0.0
    for name, generate in hard_tables.GENERATORS.items():
        ratio = geometric_mean(map(error_over_lightgbm, draws(generate, options)))
        worst = max(worst, ratio)
        yield {"table": name, "error over LightGBM's": f"{ratio:.3f}"}
    if worst > MOST_ERROR:
        sys.exit(f"Boosting has up to {worst:.3f} of LightGBM's error, which is over {MOST_ERROR}.")


def honesty(options: argparse.Namespace) -> Iterator[Row]:
    """Each family at its defaults, in the mean of the draws."""
    for name, generate in hard_tables.GENERATORS.items():
        row: Row = {"table": name}
        for family in options.families:
            kind = getattr(tabdet, f"{family}Regressor")
            found = [
                hard_tables.honesty(hard_tables.fit(kind(verbose=0), task), task)
                for task in draws(generate, options)
            ]
            covered, ratio = np.mean(found, 0)
            row |= {f"{family} covers": f"{covered:.1%}", f"{family}, claim / test": f"{ratio:.2f}"}
        yield row


SECTIONS = {"lightgbm": against_lightgbm, "honesty": honesty}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--families", nargs="+", default=["Boost", "TabNet", "SoftForest"])
    parser.add_argument("--rows", type=int, default=6000)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for section in options.only:
        show(SECTIONS[section](options))


if __name__ == "__main__":
    main()
