"""A pytorch-tabnet script in which only the import line has changed."""

import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import StratifiedKFold

from tabdet.compat import TabNetClassifier, TabNetPretrainer

X, y = load_breast_cancer(return_X_y=True)
adam = {"optimizer_fn": torch.optim.Adam, "optimizer_params": {"lr": 2e-2}, "verbose": 0}

pretrainer = TabNetPretrainer(mask_type="entmax", **adam)
pretrainer.fit(X_train=X[100:], eval_set=[X[:100]], pretraining_ratio=0.8, max_epochs=20)

classifier = TabNetClassifier(
    scheduler_fn=torch.optim.lr_scheduler.StepLR,
    scheduler_params={"step_size": 10, "gamma": 0.9},
    **adam,
)
best = []
for train, valid in StratifiedKFold(3).split(X, y):
    classifier.fit(
        X_train=X[train],
        y_train=y[train],
        eval_set=[(X[train], y[train]), (X[valid], y[valid])],
        eval_name=["train", "valid"],
        eval_metric=["accuracy", "auc"],
        max_epochs=30,
        from_unsupervised=pretrainer,
    )
    best.append(max(classifier.history["valid_auc"]))
print(f"mean best AUC {np.mean(best):.3f}")
