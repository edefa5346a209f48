import json
import os
import pickle
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import pandas as pd
import pytest
import safetensors
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tabdet
from tabdet import model_files
from tabdet.verify.checks import identify
from tests import cases
from tests.processes import run_python

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tabdet"


def plain_parameters(model):
    return {name: value for name, value in model.get_params().items() if name != "pretrainer"}


@pytest.mark.parametrize("name", [name for name in cases.MODELS if name != "boost-own-loss"])
@pytest.mark.slow
def test_files_and_pickles_hold_the_whole_model(name, path):
    model = cases.fit(name, categorical_features=("flag",), random_state=np.int64(3))
    model.save(path)
    for twin in (tabdet.load(path), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model) and identify(twin) == identify(model)
        assert plain_parameters(twin) == plain_parameters(model)
        assert (twin.history_, twin.settings_) == (model.history_, model.settings_)
        for attribute in ("feature_importances_", "feature_names_in_", "n_iter_"):
            assert np.array_equal(getattr(twin, attribute), getattr(model, attribute))
    _, X, y, weight = cases.case(name)
    refitted = clone(tabdet.load(path)).fit(X, y, sample_weight=weight, **cases.queries(name, X))
    assert refitted.fingerprint_ == model.fingerprint_


def test_a_fitted_pretrainer_is_saved_alone_or_inside(path):
    model, X, y, _ = cases.case("tabnet-fine-tuned")
    model.pretrainer.fit(X).save(path)
    assert np.array_equal(tabdet.load(path).transform(X), model.pretrainer.transform(X))
    model.fit(X, y).save(path)
    assert tabdet.load(path).pretrainer.fingerprint_ == model.pretrainer.fingerprint_


def test_objects_are_left_out_by_name(path):
    cases.fit("boost-binary", callbacks=[pl.Callback()]).save(path)
    with pytest.warns(UserWarning, match="callbacks"):
        assert tabdet.load(path).callbacks is None


def test_a_model_with_its_own_loss_predicts_without_it(path):
    model = cases.fit("boost-own-loss")
    model.save(path)
    with pytest.warns(UserWarning, match="loss"):
        loaded = tabdet.load(path)
    assert identify(loaded) == identify(model)
    with pytest.raises(ValueError, match="set loss again"):
        loaded.set_params(warm_start=True, n_estimators=9).fit(*cases.table()[:2])


def test_dicts_keep_their_keys(path):
    model, X, y, _ = cases.case("boost-binary", class_weight={True: 3, False: 0.5})
    model.fit(X, y == "low").save(path)
    assert tabdet.load(path).class_weight == {True: 3, False: 0.5}


def test_a_model_from_a_gpu_predicts_without_one(path):
    model = cases.fit("tabnet-regressor")
    expected = identify(model)
    model.set_params(device="cuda:7").save(path)
    assert identify(tabdet.load(path)) == identify(pickle.loads(pickle.dumps(model))) == expected


def test_damage_is_refused(path):
    cases.fit("boost-binary").save(path)
    with safetensors.safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["tabdet"])["format"] == model_files.FORMAT
    content, rng = path.read_bytes(), np.random.default_rng(0)
    damaged = [b"", content[:100], content[:-1], content + b"x", pickle.dumps([1])]
    damaged.append(content.replace(b"Cork", b"York"))
    for position in rng.integers(len(content), size=200):
        damaged.append(
            content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        )
    for each in damaged:
        path.write_bytes(each)
        with pytest.raises(ValueError, match=r"damaged|has format"):
            tabdet.load(path)


def test_neither_padding_nor_levels_swell_the_header_or_file(path):
    X = pd.DataFrame(np.random.default_rng(0).integers(2, size=(60, 500))).rename(columns=str)
    X["long"] = pd.Series(["é" * 50_000, "\ud800"] * 30, dtype=object)
    model = tabdet.BoostClassifier(**cases.TREES, n_members=1).fit(X, X["0"])
    model.save(path)
    assert tabdet.load(path).fingerprint_ == model.fingerprint_
    content = path.read_bytes()
    assert int.from_bytes(content[:8], "little") < 20_000 and len(content) < 160_000


def test_a_newer_file_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_files, "FORMAT", model_files.FORMAT + 1)
        cases.fit("boost-binary").save(path)
    with pytest.raises(ValueError, match="upgrade"):
        tabdet.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        tabdet.BoostClassifier().save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        cases.fit("boost-binary").save(path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", json.loads((SAVED / "expected.json").read_text()))
def test_files_of_every_format_predict_the_same_bits(name, kernels):
    expected = json.loads((SAVED / "expected.json").read_text())[name]
    assert identify(tabdet.load(SAVED / name)) == expected


@pytest.mark.slow
def test_importing_is_light_and_predicting_needs_no_lightning():
    script = f"""
import sys, tabdet
assert "torch" not in sys.modules
names = "format2-boost-text", "format1-boost-multiclass", "format1-tabnet-fine-tuned"
models = [tabdet.load({str(SAVED)!r} + f"/{{name}}.tabdet") for name in names]
from tests import cases
for model in models:
    print(len(model.predict(cases.rows_for(model))))
assert "lightning" not in sys.modules
"""
    assert run_python("-c", script).stdout.split() == ["400"] * 3


@pytest.mark.parametrize("name", json.loads((SAVED / "expected.json").read_text()))
@pytest.mark.parametrize("has_new_rows", [False, True])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_files_of_every_format_can_be_warm_started(name, has_new_rows):
    model = tabdet.load(SAVED / name).set_params(warm_start=True)
    _, X, y, weight = cases.case(case := name.removesuffix(".tabdet").partition("-")[2])
    before, n_iter = model.fingerprint_, model.n_iter_
    model.set_params(patience=None, **{"n_estimators": 9} if "boost" in name else {})
    if "blend" in name:
        model.estimators[0]["n_estimators"] = 9
    rows, is_forecast = slice(20 * has_new_rows, None), "forecast" in name
    held = {"eval_set": (X[:99], y[:99])} if is_forecast else {}
    model.fit(X[rows], y[rows], sample_weight=weight[rows], **held, **cases.queries(case, X[rows]))
    assert model._result.origin["warm_start"] == before != model.fingerprint_
    assert len(model.n_iter_) == len(n_iter)
    loss = "valid_loss" if "blend" in name else "train_loss"
    earlier = tabdet.load(SAVED / name).history_[loss][-1]
    assert model.history_[loss][-1] < earlier + 0.25 * abs(earlier)


def test_a_warm_start_keeps_the_share_that_was_held_out():
    model, X, y, _ = cases.case("boost-regressor", validation_fraction=0.33, warm_start=True)
    model.fit(X, y).set_params(validation_fraction="auto", n_estimators=50).fit(X, y)
    assert model.settings_["validation_fraction"] == 0.33


def test_a_warm_start_says_what_format_1_cannot_check():
    model = tabdet.load(SAVED / "format1-boost-features.tabdet")
    _, X, y, weight = cases.case("boost-features")
    with pytest.warns(UserWarning, match="tabdet 0.1") as said:
        model.set_params(warm_start=True, n_estimators=9).fit(
            X[9:], y[9:], sample_weight=weight[9:]
        )
    assert all(any(w in str(each.message) for each in said) for w in ("range", "own target"))
