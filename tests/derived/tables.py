"""Generated tables whose targets hang on text, dates or combinations of levels."""

import numpy as np
import pandas as pd

LATIN, CYRILLIC = "abcdefghijklmnopqrstuvwxyz", "абвгдежзиклмнопрстуфхцчшэюя"
IDEOGRAPHS = [chr(0x4E00 + at) for at in range(300)]


def reviews(n_rows, seed=0, letters=LATIN, n_words=12):
    """40 of 400 words move the target, and a number adds to it. The noise is 0.3."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    length, space = (2, "") if letters is IDEOGRAPHS else (6, " ")
    words = np.array(["".join(fixed.choice(list(letters), length)) for _ in range(400)])
    effects = np.where(np.arange(400) < 40, fixed.choice([-1.0, 1.0], 400), 0.0)
    picks, x = rng.integers(400, size=(n_rows, n_words)), rng.normal(size=n_rows)
    X = pd.DataFrame({"review": [space.join(own) for own in words[picks]], "x": x})
    return X, effects[picks].sum(1) + 0.5 * x + 0.3 * rng.normal(size=n_rows)


def sales(n_rows, seed=0):
    """Each pair of a store and an item has an effect of its own. The noise is 0.3."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    store, item, x = (
        rng.integers(20, size=n_rows),
        rng.integers(15, size=n_rows),
        rng.random(n_rows),
    )
    X = pd.DataFrame({"store": [f"s{at}" for at in store], "item": item, "x": x})
    return X, fixed.normal(size=(20, 15))[store, item] + 3 * x + 0.3 * rng.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))
