"""Every kind of input and output of an exported model, and what is refused."""

import datetime as dt
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import torch

import tabdet
from tabdet.export import trees
from tests import cases
from tests.export import runtime
from tests.processes import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
N_ROWS = 300
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(N_ROWS, 3))
CODES = (RANDOM.pareto(0.5, N_ROWS).clip(max=1e3) * 10).astype(int) % 90


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def fit(X, y, kind="Regressor", settings=(), **extras):
    model = getattr(tabdet, f"Boost{kind}")(**cases.TREES | {"n_members": 2} | dict(settings))
    return model.fit(X, y, **extras)


def check(model, path, X, coverage=0.9, **extras):
    model.to_onnx(path, coverage)
    return runtime.assert_runs_alike(model, path, X, coverage=coverage, **extras)


def domains(path):
    return {each.domain for each in onnx.load(path).opset_import}


def load(name):
    return tabdet.load(ROOT / f"tests/saved/format2-{name}.tabdet")


@pytest.mark.parametrize(
    ("spelling", "is_standard"),
    [
        ("shop {}", True),
        ("Łódź\n{}\0.", True),
        ("店{}\U0001f44d", False),
        ("x" * 120 + "{}", False),
    ],
)
def test_rare_levels_are_found_by_their_hashes(spelling, is_standard, path):
    texts = [spelling.format(code) for code in CODES]
    model = fit({"shop": texts}, CODES % 7, settings={"categorical_features": ["shop"]})
    near = [own + end for own in texts[:40] for end in ("€", "\0", " ")] + [
        None,
        *runtime.ODD_TEXTS,
    ]
    X = pd.DataFrame({"shop": texts + near}, dtype=object)
    session = check(model, path, X)
    rare = set(texts) - set(runtime.schema_of(session)["columns"][0]["levels"])
    assert len(set(model.predict({"shop": list(rare)}))) > 2
    assert (domains(path) <= runtime.STANDARD) == is_standard


def test_a_column_whose_levels_are_all_rare(path):
    X = pd.DataFrame({"id": [f"id{at // 3}" for at in range(N_ROWS)]})
    assert not runtime.schema_of(check(fit(X, np.arange(N_ROWS)), path, X))["columns"][0]["levels"]


def test_an_array_is_one_matrix_whose_categories_stay_numbers(path):
    X = np.column_stack([NOISE[:, 0], CODES * 1001 - 5000, CODES / 8])
    model = fit(X, CODES % 7 + NOISE[:, 0], settings={"categorical_features": [1, 2]})
    odd = RANDOM.choice([*runtime.EXTREMES, np.nan, -5000.5], (50, 3))
    session = check(model, path, np.vstack([X, odd]))
    assert [(own.name, own.shape) for own in session.get_inputs()] == [("X", ["rows", 3])]
    assert domains(path) <= runtime.STANDARD


@pytest.mark.parametrize("rare", [[f"00{at}" for at in range(40)], 10**17 + np.arange(40)])
def test_an_array_whose_rare_levels_are_no_doubles_is_given_as_strings(rare, path):
    X = np.array([*rare] * 4 + [7] * 20, object)[:, None]
    model = fit(X, np.arange(180) % 40 // 20, settings={"categorical_features": [0]})
    assert [own.name for own in check(model, path, X).get_inputs()] == ["x0"]


def test_an_array_with_text_has_an_input_for_each_column(path):
    X = np.array([NOISE[:, 0], np.array(["a", "b", "c"])[CODES % 3]], object).T
    X[:, 0] = NOISE[:, 0]
    session = check(fit(X, CODES % 3 + NOISE[:, 0]), path, X)
    assert [own.name for own in session.get_inputs()] == ["x0", "x1"]


def test_every_kind_of_column_and_several_targets(path):
    X = pd.DataFrame(
        {
            "grade": pd.Categorical.from_codes(CODES % 4, list("dcba"), ordered=True),
            "code": pd.Categorical(CODES % 5),
            "wait": pd.to_timedelta(CODES * 1500, "ms"),
            "sent": pd.Timestamp("1969-12-01", tz="Asia/Tokyo") + pd.to_timedelta(CODES, "D"),
            "blank": np.nan,
            "größe [m]": NOISE[:, 0].astype(np.float32),
        }
    )
    y = np.column_stack([CODES % 4 + CODES % 5, CODES + NOISE[:, 0]])
    session = check(fit(X, y), path, X, coverage=0.5)
    assert [own.shape for own in session.get_outputs()] == [
        ["rows", 2],
        ["rows", 2],
        ["rows", 2, 2],
    ]
    assert session.get_modelmeta().custom_metadata_map["coverage"] == "0.5"
    kinds = [own["kind"] for own in runtime.schema_of(session)["columns"]]
    assert kinds == ["category", "category", "duration", "datetime", "number", "number"]


def test_an_empty_string_that_is_a_level_is_not_a_missing_value(path):
    texts = np.array(["", None, "went well", "went badly"], object)[CODES % 4]
    X = pd.DataFrame({"note": texts}, dtype=object)
    model = fit(X, CODES % 4, settings={"text_features": ["note"]})
    with pytest.warns(UserWarning, match="'' is a category. Give a missing value there as '<mis"):
        check(model, path, X)


def test_a_column_may_have_the_name_of_an_output_or_of_a_value(path):
    X = pd.DataFrame(dict(zip(["std", "std_", "_1"], NOISE.T, strict=True)))
    with pytest.warns(UserWarning, match="given as 'std__'"):
        check(fit(X, NOISE @ [1, 2, 3]), path, X)


@pytest.mark.parametrize(
    "labels", [[True, False], [7, -1, 2**40], [0.5, 1.0], ["é", "no"], np.array([3, 200], np.uint8)]
)
def test_labels_keep_their_kind(labels, path):
    model = fit(NOISE, np.array(labels)[(NOISE[:, 0] * 2).astype(int) % len(labels)], "Classifier")
    session = check(model, path, NOISE)
    assert runtime.schema_of(session)["classes"] == model.classes_.tolist()


def test_other_labels_become_text(path):
    days = np.array([dt.date(2024, 1, 1), dt.date(2024, 1, 2)])
    fit(NOISE, days[(NOISE[:, 0] > 0) * 1], "Classifier").to_onnx(path)
    found = runtime.session_of(path).run(["prediction"], {"X": np.array([[-2.0, 0, 0], [2, 0, 0]])})
    assert found[0].tolist() == ["2024-01-01", "2024-01-02"]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_offset_is_an_input(n_classes, path):
    offset = NOISE[:, 1] if n_classes == 2 else NOISE[::-1].copy()
    model = fit(NOISE, CODES % n_classes, "Classifier", offset=offset)
    session = check(model, path, NOISE, offset=offset)
    with pytest.raises(Exception, match="The offset must not be missing"):
        session.run(None, {"X": NOISE, "offset": offset * np.nan})
    with pytest.raises(Exception, match="Concat"):
        session.run(None, {"X": NOISE, "offset": offset[:1]})


@pytest.mark.parametrize("rate", [0.1, 3.0])
def test_intervals_of_counts_small_and_large(rate, path):
    y = RANDOM.poisson(rate * np.exp(NOISE[:, 0]))
    model = fit(NOISE, y, settings={"loss": "poisson"}, offset=NOISE[:, 1] * 0.1)
    offset = np.linspace(-9, 12, N_ROWS)
    check(model, path, NOISE, offset=offset)
    check(model.calibrate(NOISE[::-1], y, offset=NOISE[:, 1]), path, NOISE, offset=offset)
    with pytest.raises(ValueError, match=r"coverage 0\.999 needs 1999 calibration rows"):
        model.to_onnx(path, 0.999)


def test_a_model_without_splits_or_a_spread(path):
    session = check(fit(NOISE[:5], np.ones(5)), path, NOISE)
    assert [own.name for own in session.get_outputs()] == ["prediction"]


def test_large_subsets_and_rows_in_several_chunks(path, monkeypatch):
    monkeypatch.setattr(trees, "_CELLS_PER_CHUNK", 2**14)
    codes = RANDOM.integers(0, 200, 4001)
    X = pd.DataFrame({"shop": codes.astype(str)})
    settings = {"max_subset_levels": 255, "n_estimators": 40, "categorical_features": ["shop"]}
    model = fit(X, RANDOM.normal(size=200)[codes], settings=settings)
    check(model, path, X)
    assert "Loop" in {own.op_type for own in onnx.load(path).graph.node}


def test_wrong_rows_fail_at_run_time(path):
    model = load("boost-regressor")
    X = cases.rows_for(model)
    feed = runtime.feed_of(session := check(model, path, X), X[:3])
    with pytest.raises(Exception, match="Only finite values can be used"):
        session.run(None, feed | {"size": np.array([0, -np.inf, 0])})
    with pytest.raises(Exception, match="Concat"):
        session.run(None, feed | {"size": np.zeros(1)})


@pytest.mark.parametrize(
    "name", ["boost-forecast", "boost-text", "soft-features", "tabnet-options"]
)
@pytest.mark.slow
def test_no_rows_give_no_answers_and_a_rerun_the_same_file(name, path):
    model = load(name)
    model.to_onnx(path)
    content, session = path.read_bytes(), runtime.session_of(path)
    found = session.run(None, runtime.feed_of(session, cases.rows_for(model)[:0]))
    assert [len(each) for each in found] == [0] * len(found)
    model.to_onnx(path)
    assert path.read_bytes() == content and model.fingerprint_ == load(name).fingerprint_


def test_a_file_that_differs_is_not_written(path, monkeypatch):
    cuts = trees.node_rules.cuts
    monkeypatch.setattr(trees.node_rules, "cuts", lambda *given: cuts(*given) * 2)
    path.write_text("older")
    with pytest.raises(ValueError, match=r"Nothing was written, as onnxruntime .* another pred"):
        load("boost-regressor").to_onnx(path)
    assert path.read_text() == "older" and list(path.parent.iterdir()) == [path]


def test_what_cannot_be_exported_is_named(path, monkeypatch):
    with pytest.raises(ValueError, match="arithmetic='native' cannot be exported"):
        cases.fit("tabnet-multiclass", arithmetic="native", max_epochs=1).to_onnx(path)
    with pytest.raises(ValueError, match="TabNetPretrainer has no predictions"):
        load("tabnet-fine-tuned").pretrainer.set_params(max_epochs=1).fit(NOISE).to_onnx(path)
    with pytest.raises(ValueError, match="coverage"):
        load("boost-regressor").to_onnx(path, 90)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        load("boost-regressor").to_onnx(path / "inner.onnx")
    monkeypatch.setattr(tabdet.nn.Forest, "_combine", lambda self, x: torch.tanh(x))
    with pytest.raises(ValueError, match="as it uses torch's 'tanh'"):
        load("boost-regressor").to_onnx(path)
    assert not path.exists()


def test_the_packages_are_optional(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.warns(UserWarning, match="not checked"):
        load("boost-binary").to_onnx(path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        load("boost-binary").to_onnx(path)
