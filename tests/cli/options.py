"""A quick model, as Python's settings and as the command line's."""

TREES = {"n_estimators": 8, "n_members": 1, "max_features": 1, "validation_fraction": None}
BOOST = (
    "--model Boost --model.n_estimators 8 --model.n_members 1 --model.max_features 1 "
    "--model.validation_fraction null"
)
FIT = f"fit {BOOST} --data.path train.csv --data.target churn --output m.tabdet"
