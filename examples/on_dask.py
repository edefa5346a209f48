"""Boost on a local Dask cluster, and get the model that one process gives."""

import dask.array as da
from distributed import Client

import tabdet

if __name__ == "__main__":
    X = da.random.default_rng(0).normal(size=(40_000, 5), chunks=(7000, 5))
    y = X[:, 0] * X[:, 1] + X[:, 2] > 0
    settings = {"n_estimators": 20, "learning_rate": 0.3, "validation_fraction": None, "verbose": 0}

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        model = tabdet.dask.fit(client, tabdet.BoostClassifier(**settings), X, y)
        accuracy = (tabdet.dask.predict(model, X) == y).mean().compute()

    alone = tabdet.BoostClassifier(**settings).fit(X.compute(), y.compute())
    assert alone.fingerprint_ == model.fingerprint_
    print(f"equal fingerprints, accuracy {accuracy:.3f}")
