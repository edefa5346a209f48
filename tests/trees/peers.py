"""A table and settings on which other libraries grow the same trees."""

import numpy as np

PLAIN = {
    "n_estimators": 5,
    "learning_rate": 0.5,
    "max_leaf_nodes": 12,
    "min_samples_leaf": 20,
    "l2_regularization": 1.0,
    "max_features": 1.0,
    "subsample": 1.0,
    "validation_fraction": None,
    "n_crosses": 0,
    "n_jobs": 1,
    "verbose": 0,
}


def binned_table(n_rows=1500):
    """Each value has a bin of its own. All columns interact, and the target's unit is not 1."""
    random = np.random.default_rng(0)
    X = random.integers(1, 17, (n_rows, 6)).astype(float)
    a, b, c, d, e, f = (X / 8 - 1).T
    y = a + 2 * a * b + (b > 0) * c * d * 4 + e * f + f * c + d + random.normal(size=n_rows) / 3
    return X, y * 7 + 100
