import io

import numpy as np
import pandas as pd
import pytest

import tabdet
from tests.cli.options import BOOST, TREES

FIT = f"fit {BOOST} --data.path t.csv --data.target a,b --output m"
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.integers(0, 80, (150, 2)) / 8, columns=["u", "v"])
_HIGH = X.set_axis(["a", "b"], axis=1) > 5
_HAS = np.arange(150)[:, None] % 4 != [0, 1]
TARGETS = {
    "flags": _HIGH.astype("Int64").where(_HAS),
    "words": _HIGH.map(["small", "large"].__getitem__).where(_HAS),
    "numbers": (X * 3).set_axis(["a", "b"], axis=1).where(_HAS),
}


@pytest.mark.parametrize("name", TARGETS)
def test_gaps_are_read_as_in_python(run, name, request):
    y, kind = TARGETS[name], "Regressor" if name == "numbers" else "Classifier"
    model = getattr(tabdet, "Boost" + kind)(**TREES, verbose=0).fit(X, y)
    pd.concat([X.join(y), X[:1]]).to_csv("t.csv", index=False)
    assert "One of 'a', 'b' needs a value" in run(FIT, fails=True).err
    assert run(f"{FIT} --data.drop_unlabelled true").fingerprint == model.fingerprint_
    X.join(y).to_csv("t.csv", index=False)
    out = pd.read_csv(io.StringIO(run("predict m t.csv").out))
    found, expected = out[["a_prediction", "b_prediction"]].to_numpy(), model.predict(X)
    assert found.ravel().tolist() == pytest.approx(expected.ravel().tolist())
    assert "nan" not in run("test m t.csv").out
    run(f"cv {BOOST} --data.path t.csv --data.target a,b --folds 2 --output oof.csv")
    assert pd.read_csv("oof.csv").notna().to_numpy().all()
    request.getfixturevalue("on_disk")
    assert (
        model.fingerprint_ == type(model)(**TREES, verbose=0).fit("t.csv", ["a", "b"]).fingerprint_
    )


def test_a_constant_label_may_vary_in_validation(run):
    X.assign(a=_HIGH["a"], b=0).to_csv("t.csv", index=False)
    X.assign(a=_HIGH["a"], b=_HIGH["b"] * 1).to_csv("v.csv", index=False)
    run(f"{FIT} --data.valid_path v.csv")
    assert "b_probability_1" in run("predict m v.csv").out and "auc" in run("test m v.csv").out


def test_without_a_spread_there_is_only_the_prediction(run):
    X.to_csv("t.csv", index=False)
    data = "--data.path t.csv --data.target u --data.valid_path t.csv"
    run(f"fit {BOOST} {data} --output m --model.spread false")
    assert run("predict m t.csv").out.splitlines()[0] == "prediction"
    assert "spread=False" in run("predict m t.csv --coverage 0.8", fails=True).err
