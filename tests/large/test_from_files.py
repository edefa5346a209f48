"""A fit on a path gives the model of the same table in memory, however it is cut into files."""

import gc
import os
import re
import shutil
import tempfile
import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import psutil
import pytest

import tabdet
from tabdet.cli.main import main
from tabdet.verify import checks
from tests import cases

RECORDED = checks.recorded()
TREES = cases.TREES | {"n_members": 1}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_in_parts(frame, ends=(0, 1, 150, 150, 400)):
    os.mkdir("parts")
    for number, (start, stop) in enumerate(pairwise(ends)):
        frame[start:stop].to_parquet(f"parts/{number}.parquet", index=False, row_group_size=70)


def case_as_one_frame(name, **settings):
    model, X, y, weight = cases.case(name, **settings)
    targets = {"y": y} if y.ndim == 1 else {"y": y[:, 0], "z": y[:, 1]}
    return model, X.assign(**targets, w=weight), "y" if y.ndim == 1 else ["y", "z"]


@pytest.mark.parametrize("name", cases.MODELS)
@pytest.mark.slow
def test_parts_on_disk_give_the_recorded_model(name, on_disk):
    model, frame, y = case_as_one_frame(name)
    queries = cases.queries(name, frame)
    save_in_parts(frame.assign(**queries).sample(frac=1, random_state=0))
    model.fit("parts", y, sample_weight="w", **{each: each for each in queries})
    assert checks.identify(model) == RECORDED[name]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("name", ["boost-forecast", "boost-multiclass"])
@pytest.mark.parametrize("path", ["t.csv", "t.parquet", "parts/*.parquet"])
def test_every_kind_of_path(path, name, is_large, request, tmp_path):
    if is_large:
        request.getfixturevalue("on_disk")
    model, frame, y = case_as_one_frame(name)
    frame.to_csv("t.csv", index=False), frame.to_parquet("t.parquet"), save_in_parts(frame)
    assert checks.identify(model.fit(tmp_path / path, y, sample_weight="w")) == RECORDED[name]


@pytest.mark.parametrize("path", ["parts", "t.csv"])
@pytest.mark.slow
def test_workers_read_their_own_shares(path):
    model, frame, y = case_as_one_frame("boost-multiclass", n_workers=3)
    frame.to_csv("t.csv", index=False), save_in_parts(frame)
    assert checks.identify(model.fit(path, y, sample_weight="w")) == RECORDED["boost-multiclass"]


def test_a_share_opens_only_its_own_parts(monkeypatch):
    from tabdet.files import tiles
    from tabdet.files.file_rows import unread
    from tabdet.table.table import Rows

    save_in_parts(pd.DataFrame({"x": np.arange(400.0), "y": 1.0}), (0, 100, 200, 400))
    store = tiles.Tiles.store

    def store_without_the_others(*arguments):
        for path in ("parts/0.parquet", "parts/1.parquet"):
            os.truncate(path, 0)
        return store(*arguments)

    monkeypatch.setattr(tiles.Tiles, "store", store_without_the_others)
    rows, _ = unread(Rows("parts", "y")).X.share(2, 3).read("regression", TREES, None)
    assert np.array_equal(rows.X.arrays["x"], np.arange(266, 400))


@pytest.mark.parametrize("family", ["Boost", "TabNet"])
def test_groups_offsets_and_eval_sets(family, on_disk):
    X, y, weight = cases.table()
    frame = X.assign(y=y, w=weight, g=np.arange(400) % 17, o=y * 0.25)
    settings = TREES if family == "Boost" else cases.NETWORK
    model, first, rest = getattr(tabdet, family + "Regressor")(**settings), frame[:300], frame[300:]
    first.to_parquet("t.parquet"), rest[rest.columns[::-1]].to_parquet("v.parquet")
    names = {"sample_weight": "w", "groups": "g", "offset": "o"}
    columns = {argument: first[name] for argument, name in names.items()}
    for in_memory, from_file in [
        (None, None),
        ((X[300:], rest.y, rest.w, rest.o), ("v.parquet", "y", "w", "o")),
        ((X[300:], rest.y, rest.w, rest.o),) * 2,
    ]:
        expected = model.fit(X[:300], first.y, **columns, eval_set=in_memory).fingerprint_
        assert model.fit("t.parquet", "y", **names, eval_set=from_file).fingerprint_ == expected


def test_a_warm_start_and_pretraining(on_disk):
    X, y, _ = cases.table()
    X.assign(y=y)[["y", *X.columns[::-1]]].to_parquet("reordered.parquet")
    X.assign(y=y).to_parquet("t.parquet")
    found = []
    for table in [(X, y), ("reordered.parquet", "y")]:
        model = tabdet.BoostRegressor(**TREES, warm_start=True).fit(X[:200], y[:200])
        found.append(model.set_params(n_estimators=20).fit(*table).fingerprint_)
    encoder = tabdet.TabNetPretrainer(**cases.NETWORK)
    assert found[0] == found[1]
    assert encoder.fit("t.parquet", "y").fingerprint_ == encoder.fit(X).fingerprint_


@pytest.mark.parametrize("is_large", [False, True])
def test_awkward_columns(is_large, request):
    if is_large:
        request.getfixturevalue("on_disk")
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "single": random.normal(size=400).astype(np.float32),
            "wider later": np.r_[np.arange(200) % 7, random.normal(size=200)],
            "blank": np.nan,
            "no text": pd.Series([None] * 400, dtype="str"),
            "empty or missing": random.choice(np.array(["", None, "NA", " a"], object), 400),
            "code": random.integers(5, size=400) * 10**10,
            "when": pd.Series(random.integers(10**18, size=400).astype("M8[ns]")).mask(
                random.random(400) < 0.1
            ),
            "file_row_number": np.arange(400) + 1,
            "listed": pd.Categorical(random.integers(4, size=400)),
            "wait": pd.Series(random.integers(9999, size=400).astype("m8[ms]")).shift(1),
            "rare": [f"id {n}" for n in random.zipf(1.5, 400)],
        }
    )
    X = pd.concat([X[:300], X[:100]], ignore_index=True)  # with copies
    y = (X["empty or missing"] == "") | (X["code"] == 0)
    X.index = pd.Index(np.arange(400) ** 2, name="id")
    model, days = tabdet.BoostClassifier(**TREES, categorical_features=[5]), X.index.values % 50
    for labels, groups in [
        (y.values, X["code"].map("{:012}".format)),
        (y.values * 1.0, days.astype("M8[s]")),
    ]:
        X.assign(y=labels, g=groups).to_parquet("t.parquet", row_group_size=100)
        expected = model.fit(X, labels, groups=groups).fingerprint_
        assert model.fit("t.parquet", "y", groups="g").fingerprint_ == expected
        assert model.classes_.dtype == labels.dtype and list(model.feature_names_in_) == list(X)
        assert np.array_equal(model.predict_proba("t.parquet"), model.predict_proba(X))


def test_codes_in_a_csv_are_categories():
    frame = pd.DataFrame({"zip": ["02208", "2208", "00501"] * 20, "y": np.arange(60) % 3 * 1.5})
    frame.to_csv("t.csv", index=False)
    model = tabdet.BoostRegressor(**TREES).fit("t.csv", "y")
    assert len(set(model.predict(frame[["zip"]][:3]))) == 3
    assert np.array_equal(model.predict("t.csv"), model.predict(frame))


@pytest.mark.parametrize(
    "name", ["boost-forecast", "boost-text", "tabnet-text", "blend-multiclass"]
)
def test_predictions_from_a_path(name, on_disk):
    model, frame = cases.fit(name), case_as_one_frame(name)[1]
    frame.to_parquet("t.parquet")
    assert np.array_equal(cases.all_outputs(model, "t.parquet"), cases.all_outputs(model, frame))


def test_the_lightning_door(on_disk):
    _, frame, y = case_as_one_frame("boost-regressor")
    frame.to_parquet("t.parquet")
    settings = dict(cases.MODELS["boost-regressor"].settings)
    del settings["verbose"]
    module, data = tabdet.BoostModule("regression", **settings), tabdet.TableDataModule
    tabdet.Trainer(enable_progress_bar=False).fit(module, data("t.parquet", y, sample_weight="w"))
    assert checks.identify(module.to_estimator()) == RECORDED["boost-regressor"]


@pytest.mark.parametrize(
    "workers", ["", pytest.param("--trainer.devices 2", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("path", ["parts", "t.csv"])
def test_the_command_line_prints_the_same(path, workers, request, capsys):
    X, signal, weight = cases.table()
    frame = X.assign(y=np.where(weight > 2, np.nan, signal > 0.8), w=weight)
    frame.to_csv("t.csv", index=False), save_in_parts(frame)
    line = f"fit --model Boost --model.n_estimators 3 --data.path {path} --data.target y --output m"
    line += f" --data.weight w --data.drop_unlabelled true --data.valid_path {path}"
    assert main(line.split()) == 0
    expected = capsys.readouterr().out
    request.getfixturevalue("on_disk")
    assert main(f"{line} {workers}".split()) == 0
    assert capsys.readouterr().out == expected and "Fingerprint" in expected


def test_passes_show_progress_unless_quiet(on_disk, capsys):
    model, frame, y = case_as_one_frame("boost-regressor")
    save_in_parts(frame)
    model.fit("parts", y, sample_weight="w")
    assert "Reading" not in capsys.readouterr().err
    model.set_params(verbose=1).fit("parts", y, sample_weight="w")
    titles = set(re.findall(r"([A-Z][a-z]+ing \w+):", capsys.readouterr().err))
    assert titles >= {"Reading parts", "Hashing rows", "Sampling rows", "Binning columns"}


@pytest.mark.slow
def test_boosting_never_holds_the_floats(monkeypatch):
    monkeypatch.setattr("tabdet.files.tiles._CELLS_IN_MEMORY", 0)
    monkeypatch.setattr("tabdet.files.tiles._CELLS_PER_TILE", 2**16)
    monkeypatch.setattr("tabdet.table.quantiles.SAMPLE_ROWS", 1000)
    X = np.random.default_rng(0).normal(size=(40_000, 200))
    pd.DataFrame(X).rename(columns=str).to_parquet("t.parquet")
    model = tabdet.BoostRegressor(**TREES | {"validation_fraction": None, "max_bins": 15})
    model.fit("t.parquet", "0")
    tracemalloc.start()
    model.fit("t.parquet", "0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert X.size < peak < 3 * X.size


@pytest.mark.parametrize("name", ["boost-regressor", "tabnet-regressor"])
def test_the_temporary_files_are_closed(name, on_disk, tmp_path, monkeypatch):
    """On Windows an open one is in the folder. Elsewhere it has only a descriptor."""
    model, frame, y = case_as_one_frame(name)
    frame.to_parquet("t.parquet")
    (folder := tmp_path / "tëmp 配送").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    counts = []
    for _ in range(3):
        model.fit("t.parquet", y), gc.collect()
        counts.append(psutil.Process().num_fds() if psutil.POSIX else 0)
    assert counts[1] == counts[2] and not list(folder.iterdir())


def test_parts_have_one_order_and_any_name(tmp_path, monkeypatch):
    (folder := tmp_path / "tëmp 配送").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    frame = pd.DataFrame({"x": np.arange(60.0), "y": np.arange(60.0)})
    frame[:30].to_parquet(folder / "B.parquet"), frame[30:].to_parquet(folder / "a.parquet")
    frame.to_csv(folder / "Ω.csv", index=False)
    model = tabdet.BoostRegressor(**TREES).fit(folder / "Ω.csv", "y")
    assert np.array_equal(model.predict(folder), model.predict(frame[["x"]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.zeros(400)}, "y must name a column of it, but is a ndarray"),
        ({"y": None}, "y must name its target column"),
        ({"y": "sizes"}, "no column 'sizes', which y needs. Is it 'size'"),
        ({"y": "y", "sample_weight": "y"}, "two purposes"),
        ({"y": "y", "groups": "town"}, "'town' needs a value.*first in data row"),
        ({"y": "town"}, "read as numbers, but data row 1"),
        ({"y": "y"}, "infinity in column 'huge'"),
    ],
)
def test_mistakes_are_named(arguments, message, on_disk):
    X, y, _ = cases.table()
    X.assign(y=y, huge=np.r_[np.zeros(399), np.inf]).to_parquet("t.parquet")
    with pytest.raises(ValueError, match=message):
        tabdet.BoostRegressor(**TREES).fit("t.parquet", **arguments)


def test_other_refusals(on_disk, monkeypatch):
    with open("t.csv", "w") as file:
        file.write("day,y\n01/02/2024,1\n03/04/2024,2\n")
    with pytest.raises(ValueError, match=r"in two ways.*In Python"):
        tabdet.BoostRegressor().fit("t.csv", "y")
    with pytest.raises(FileNotFoundError, match=r"no file none/\*"):
        tabdet.BoostRegressor().fit("none/*", "y")
    with pytest.raises(ValueError, match="list of paths"):
        tabdet.BoostRegressor().fit(["t.csv"], "y")
    for unit in ("ms", "ns"):
        pd.DataFrame({"x": np.ones(2, f"m8[{unit}]"), "y": 1}).to_parquet(f"{unit}.pq")
    with pytest.raises(ValueError, match="'x' in another unit"):
        tabdet.BoostRegressor().fit("*.pq", "y")
    pd.DataFrame({"x": [1, 2], "y": [1, 2]}).to_parquet("t.parquet")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 0}))
    with pytest.raises(OSError, match="TMPDIR"):
        tabdet.BoostRegressor().fit("t.parquet", "y")
