"""Text and dates in a file give the model that they give in Python."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import tabdet
from tests.cli.options import FIT, TREES

pytestmark = pytest.mark.slow


@pytest.fixture
def reviews(tmp_path):
    rng = np.random.default_rng(0)
    words = ["slow", "kind", "cold", "soup,", "café", "waiter", "again", "never", "table", "price"]
    review = pd.Series([" ".join(rng.choice(words, 12)) for _ in range(300)])
    day = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, 300), "D")
    customer = [f"Customer {n % 150}" for n in range(300)]
    churn = np.where(review.str.contains("cold") & (day.day_of_week < 5), "yes", "no")
    frame = pd.DataFrame({"review": review, "day": day, "customer": customer, "churn": churn})
    frame.to_csv(tmp_path / "train.csv", index=False, date_format="%d/%m/%Y")
    return frame


def test_cross_validation_says_which_columns_are_text(run, reviews):
    options = "--model Boost --model.n_estimators 3 --data.path train.csv --data.target churn"
    assert re.search("review +text", run(f"cv {options} --folds 2 --scoring f1").out)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("", {}),
        ("--model.text_features Review", {"text_features": ["review"]}),
        (
            "--model.text_features null --model.date_features null --model.n_crosses 1",
            {"text_features": None, "date_features": None, "n_crosses": 1},
        ),
    ],
)
def test_same_model_and_predictions(options, settings, run, reviews):
    X = reviews.drop(columns="churn")
    model = tabdet.BoostClassifier(verbose=0, **TREES | settings).fit(X, reviews["churn"])
    result = run(f"{FIT} {options}")
    assert result.fingerprint == model.fingerprint_
    assert bool(re.search("review +text", result.out)) == ("null" not in options)

    new = X.assign(review=X["review"] + " indeed")
    new.to_parquet("new.parquet")
    result = run("predict m.tabdet new.parquet")
    found = pd.read_csv(io.StringIO(result.out), float_precision="round_trip")
    assert np.array_equal(found.iloc[:, 1:], model.predict_proba(new)) and not result.err


def test_versions_and_addresses_are_categories(read):
    table = read("version,host\n1.2.3,192.168.100.200\n10.4.1,10.0.0.1\n")
    assert {reader.kind for reader in table.readers["X"].values()} == {"category"}
