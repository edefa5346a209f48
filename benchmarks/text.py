"""The section of `speed.py` on text: how time and memory grow with its bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from measuring import Row, measure

import tabdet

_WORDS = 30_000
_SHAPES = [(100_000, 15), (100_000, 150), (1_000_000, 15)]  # rows, and words in a cell
_TREES = {"n_estimators": 50, "n_members": 1, "patience": None, "verbose": 0}


def reviews(n_rows: int, n_words: int) -> tuple[dict[str, Any], np.ndarray]:
    """Words with Zipf's frequencies, each of which moves the target."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(rng.choice(letters, n)) for n in rng.integers(2, 10, _WORDS)], object)
    picks = (_WORDS ** rng.random((n_rows, n_words))).astype(int) - 1
    y = rng.normal(size=_WORDS)[picks].sum(1) + rng.normal(size=n_rows)
    return {"review": np.array([" ".join(words[own]) for own in picks], object)}, y


def scaling(options: Any) -> Iterator[Row]:
    model = tabdet.BoostRegressor(**_TREES, device=options.device)
    model.fit(X := (warm_up := reviews(2000, 15))[0], warm_up[1]).predict(X)
    for n_rows, n_words in _SHAPES:
        X, y = reviews(int(n_rows * options.scale), n_words)
        megabytes = sum(map(len, X["review"])) / 2**20
        fit, prediction = measure(model.fit, X, y), measure(model.predict, X)
        yield {
            "rows": f"{len(y):,}",
            "text, MB": megabytes,
            "fit, s": fit.seconds,
            "fit, s per MB": fit.seconds / megabytes,
            "fit's memory over the text": fit.megabytes / megabytes,
            "prediction, s per MB": prediction.seconds / megabytes,
        }
