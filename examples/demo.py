"""Cross-validate trees and a TabNet on real data, then show that a rerun gives the same bits."""

import numpy as np
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer

import tabdet

X, y = load_breast_cancer(return_X_y=True)
shuffle = np.random.default_rng().permutation(len(X))
models = {
    "Boosted trees": tabdet.BoostClassifier(),
    "TabNet, pretrained and fine-tuned in each fold": tabdet.TabNetClassifier(
        n_d=16, n_a=8, max_epochs=40, pretrainer=tabdet.TabNetPretrainer(max_epochs=50)
    ),
}
print(f"Breast cancer (Wisconsin): {len(X)} rows, {X.shape[1]} columns.")
print("The first run compiles the kernels, which takes about half a minute.")

for name, model in models.items():
    print(f"\n{name}", flush=True)
    print(tabdet.cross_validate(model, X, y, cv=3, scoring=["accuracy", "roc_auc", "neg_log_loss"]))

    first = clone(model).set_params(n_jobs=-1, verbose=0).fit(X, y)
    again = clone(model).set_params(n_jobs=1, verbose=0).fit(X[shuffle], y[shuffle])
    print(f"all threads:               {first.fingerprint_}")
    print(f"one thread, rows shuffled: {again.fingerprint_}")
    if first.fingerprint_ != again.fingerprint_:
        raise SystemExit("The fingerprints differ.")
    print("The fingerprints are equal.")
