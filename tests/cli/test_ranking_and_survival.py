import io

import numpy as np
import pandas as pd
import pytest

import tabdet
from tests.export import runtime

QUICK = "--model Boost --model.n_estimators 4 --model.n_members 1 --data.path t.csv"


def test_ranking(run, frame):
    frame = frame.assign(user="u" + (frame["visits"] % 11).astype(str), churn=frame["visits"] % 3)
    frame.to_csv("t.csv", index=False)
    options = f"{QUICK} --data.task ranking --data.target churn"
    assert "pass --data.groups" in run(f"fit {options} --output m", fails=True).err
    assert "ndcg" in run(f"fit {options} --data.groups user --output m").out
    X, more = frame.drop(columns=["user", "churn"]), {"groups": frame["user"]}
    model = tabdet.BoostRanker(n_estimators=4, n_members=1, verbose=0)
    assert model.fit(X, frame["churn"], **more).fingerprint_ == tabdet.load("m").fingerprint_
    found = pd.read_csv(io.StringIO(run("predict m t.csv").out))
    assert list(found) == ["prediction"] and np.allclose(found["prediction"], model.predict(X))
    assert f"{model.score(X, frame['churn'], **more):.5g}" in run("test m t.csv").out
    assert "ndcg" in run(f"cv {options} --data.groups user --folds 2 --output o.csv").out
    assert "BoostRanker" in run("inspect m").out
    for option in ("--times 3", "--coverage 0.5"):
        assert option.split()[0] in run(f"predict m t.csv {option}", fails=True).err


def test_events_in_words(run, frame):
    options = "--model Boost --data.path train.csv --data.task survival --data.target visits,churn"
    assert "Replace them with 1 and 0" in run(f"fit {options} --output m", fails=True).err


@pytest.mark.parametrize("event", [[1, 0], [True, False]])
def test_survival(event, run, frame):
    y = np.column_stack([frame["visits"], frame["churn"] == "yes"])
    frame.assign(churn=np.where(y[:, 1], *event)).to_csv("t.csv", index=False)
    options = f"{QUICK} --data.task survival --data.target visits,churn"
    assert "concordance" in run(f"fit {options} --output m").out
    X = frame.drop(columns=["visits", "churn"])
    model = tabdet.BoostSurvival(n_estimators=4, n_members=1, verbose=0).fit(X, y)
    assert model.fingerprint_ == tabdet.load("m").fingerprint_
    found = pd.read_csv(io.StringIO(run("predict m t.csv --times 100,2000.5 --coverage 0.5").out))
    names = ["prediction", "median", "lower", "upper", "survival_100", "survival_2000.5"]
    parts = model.predict_quantiles(X, [0.5, 0.25, 0.75]), model.predict_survival(X, [100, 2000.5])
    assert list(found) == names and np.allclose(found, np.column_stack([model.predict(X), *parts]))
    assert f"{model.score(X, y):.5g}" in run("test m t.csv").out
    if event[0] is True:
        assert "concordance" in run(f"cv {options} --folds 2 --output o.csv").out
        run("export m --times 900,0,50")
        session = runtime.assert_runs_alike(model, "m.onnx", X)
        assert runtime.schema_of(session)["times"] == [900, 0, 50]
        assert list(pd.read_csv("o.csv")) == ["row", "fold", "prediction"]
