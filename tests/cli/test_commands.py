import errno
import io
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn import metrics

import tabdet
from tabdet.cli.main import COMMANDS, main
from tabdet.verify import checks, models
from tests.cli.options import BOOST, FIT, TREES
from tests.processes import run_python

NETWORK = "--model.n_d 5 --model.n_a 4 --model.max_epochs 2"
SMALL = {"n_d": 5, "n_a": 4, "max_epochs": 2, "verbose": 0}
HOLDING_OUT = "--model.validation_fraction 0.3"


def scores(output):
    return {name: float(v) for name, v in re.findall(r"^  (\S.*?)  +([-\d.e]+)$", output, re.M)}


def test_fit_says_what_it_did(run, frame):
    out = run(f"{FIT} {HOLDING_OUT} --data.ignore ratio").out
    for line in ("size +numbers +\\d+", "town +categories", "day +dates", "ratio +left out"):
        assert re.search(line, out)
    assert "Task: classification (inferred" in out
    saved = tabdet.load("m.tabdet").validation_scores_
    assert scores(out) == pytest.approx(
        {k: saved[k] for k in ("log_loss", "accuracy", "auc")}, 1e-4
    )


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ("--data.target visits", "BoostRegressor"),
        ("--data.target few", "BoostClassifier"),
        ("--data.target few --data.task regression", "BoostRegressor"),
        ("--data.target few --model.loss poisson", "BoostRegressor"),
        ("--data.target flag", "BoostClassifier"),
    ],
)
@pytest.mark.slow
def test_the_task(options, kind, run, frame):
    frame.assign(few=frame["visits"] % 4).to_csv("train.csv", index=False)
    run(f"{FIT} {options}")
    assert type(tabdet.load("m.tabdet")).__name__ == kind


@pytest.mark.slow
def test_weights_groups_offset_and_intervals(run, frame):
    frame = frame.assign(w=frame.index % 4, shop=frame.index % 9, years=frame.index % 3 / 4)
    frame.to_csv("train.csv", index=False)
    roles = "--data.target visits --data.weight w --data.groups shop --data.offset years"
    found = run(f"{FIT} {HOLDING_OUT} {roles} --model.loss poisson").fingerprint
    X, y = frame.drop(columns=["visits", "w", "shop", "years"]), frame["visits"]
    model = tabdet.BoostRegressor(**TREES | {"validation_fraction": 0.3}, loss="poisson", verbose=0)
    model.fit(X, y, sample_weight=frame["w"], groups=frame["shop"], offset=frame["years"])
    assert found == model.fingerprint_

    run("predict m.tabdet train.csv --coverage 0.5 --keep shop --output out.parquet")
    out, predicted = pd.read_parquet("out.parquet"), model.predict(X, offset=frame["years"])
    assert list(out) == ["shop", "prediction", "lower", "upper"]
    assert np.array_equal(out["prediction"], predicted)
    assert np.array_equal(out.iloc[:, 2:], model.predict_interval(X, 0.5, offset=frame["years"]))
    tested = scores(run("test m.tabdet train.csv").out)
    assert tested["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, predicted), 1e-4)
    assert tested["crps"] == pytest.approx(model.crps(X, y, offset=frame["years"]), 1e-4)


@pytest.mark.slow
def test_time_and_offset_columns(run, frame):
    frame = frame.assign(years=frame.index % 3 / 4)
    frame.to_csv("train.csv", index=False)
    options = f"--data.target visits {HOLDING_OUT} --model.time_column day"
    options += " --model.offset_column years --model.loss poisson"
    found = run(f"{FIT} {options}").fingerprint
    X, y = frame.drop(columns="visits"), frame["visits"]
    model = tabdet.BoostRegressor(**TREES, loss="poisson", time_column="day", offset_column="years")
    assert found == model.set_params(validation_fraction=0.3, verbose=0).fit(X, y).fingerprint_

    run("predict m.tabdet train.csv --output out.parquet")
    assert np.array_equal(pd.read_parquet("out.parquet")["prediction"], model.predict(X))
    tested = scores(run("test m.tabdet train.csv").out)
    assert tested["crps"] == pytest.approx(model.crps(X, y), 1e-4)
    assert "years" in run("inspect m.tabdet").out
    assert "r2" in run(f"cv {BOOST} --data.path train.csv {options} --folds 2").out
    frame.drop(columns="years").to_csv("new.csv", index=False)
    assert "years" in run("predict m.tabdet new.csv", fails=True).err


@pytest.mark.slow
def test_a_soft_forest(run, frame):
    options = "--model.n_estimators 4 --model.max_epochs 2 --model.gate_width 0.2"
    options += " --data.target visits"
    found = run(f"fit --model SoftForest {options} --data.path train.csv --output m.tabdet")
    model = tabdet.SoftForestRegressor(n_estimators=4, max_epochs=2, gate_width=0.2, verbose=0)
    assert (
        found.fingerprint == model.fit(frame.drop(columns="visits"), frame["visits"]).fingerprint_
    )
    run("predict m.tabdet train.csv --output out.parquet")
    assert np.array_equal(pd.read_parquet("out.parquet")["prediction"], model.predict(frame))
    assert "gate_width" in run("inspect m.tabdet").out


@pytest.mark.slow
def test_a_blend_and_prediction_sets(run, frame):
    listed = [{"model": "Boost", "n_estimators": 4}, {"model": "TabNet", "max_epochs": 2}]
    options = f'--model.estimators "{listed}" --model.n_members 2 --data.target churn'
    found = run(f"fit --model Blend {options} --data.path train.csv --output m.tabdet")
    model = tabdet.BlendClassifier(estimators=listed, n_members=2, verbose=0)
    assert found.fingerprint == model.fit(frame.drop(columns="churn"), frame["churn"]).fingerprint_
    assert str(model.leaderboard_).splitlines()[-1] in found.out
    assert "Settings of TabNet" in run("inspect m.tabdet").out
    run("predict m.tabdet train.csv --coverage 0.8 --output out.csv")
    sets = pd.read_csv("out.csv")[["in_set_no", "in_set_yes"]]
    assert np.array_equal(sets, model.predict_set(frame, 0.8))
    Path("again.yaml").write_text(run("inspect m.tabdet --print_config").out)
    assert run("fit --config again.yaml --output again.tabdet").fingerprint == found.fingerprint


def test_a_validation_file(run, frame):
    frame["churn"] = (frame["churn"] == "yes") * 10
    frame[:150].to_csv("train.csv", index=False)
    frame[150:].iloc[:, ::-1].to_parquet("valid.parquet")
    result = run(f"{FIT} --data.valid_path valid.parquet --model.patience 2")
    X, y = frame.drop(columns="churn"), frame["churn"]
    model = tabdet.BoostClassifier(**TREES, patience=2, verbose=0)
    model.fit(X[:150], y[:150], eval_set=(X[150:], y[150:]))
    assert result.fingerprint == model.fingerprint_
    auc = metrics.roc_auc_score(y[150:], model.predict_proba(X[150:])[:, 1])
    assert scores(result.out)["auc"] == pytest.approx(auc, 1e-4)
    assert scores(run("test m.tabdet valid.parquet").out) == scores(result.out)
    frame.assign(churn=5).to_csv("new.csv", index=False)
    assert "'5', but the classes are" in run("test m.tabdet new.csv", fails=True).err


@pytest.mark.slow
def test_pretrain_then_fine_tune_on_several_targets(run, frame):
    X = frame.drop(columns=["churn", "flag"])
    X.to_parquet("unlabelled.parquet")
    encoder = tabdet.TabNetPretrainer(**SMALL).fit(X)
    found = run(f"pretrain --data.path unlabelled.parquet --output e.tabdet {NETWORK}")
    assert found.fingerprint == encoder.fingerprint_ and not found.err
    fit = (
        f"fit --model TabNet {NETWORK} --model.pretrainer e.tabdet --data.path train.csv --output m"
    )
    model = tabdet.TabNetMultiTaskClassifier(pretrainer=encoder, **SMALL)
    model.fit(X, frame[["churn", "flag"]])
    assert run(f"{fit} --data.target churn,flag").fingerprint == model.fingerprint_
    out = pd.read_csv(io.StringIO(run("predict m train.csv").out))
    assert (out[["churn_prediction", "flag_prediction"]].to_numpy() == model.predict(X)).all()
    accuracy = scores(run("test m train.csv").out)["accuracy"]
    assert accuracy == pytest.approx(model.score(X, frame[["churn", "flag"]]), 1e-4)
    assert "an extra input, 'flag'" in run(f"{fit} --data.target churn", fails=True).err
    assert "'town' is missing" in run(f"{fit} --data.target town,flag,churn", fails=True).err
    assert "Fine-tune it" in run("predict e.tabdet train.csv", fails=True).err


def test_cv_is_cross_validate(run, frame):
    out = run(
        f"cv {BOOST} --data.path train.csv --data.target churn --folds 3 --scoring roc_auc"
    ).out
    model, X = tabdet.BoostClassifier(**TREES, verbose=0), frame.drop(columns="churn")
    assert str(tabdet.cross_validate(model, X, frame["churn"], cv=3, scoring="roc_auc")) in out


@pytest.mark.parametrize("name", ["oof.csv", "oof.parquet"])
@pytest.mark.slow
def test_cv_writes_the_out_of_fold_predictions(run, frame, name):
    frame.loc[3, "churn"] = None
    frame.to_csv("train.csv", index=False)
    options = "--data.path train.csv --data.target churn --data.drop_unlabelled true --folds 3"
    assert name in run(f"cv {BOOST} {options} --output {name}").out
    found, kept = (pd.read_csv if "csv" in name else pd.read_parquet)(name), frame.drop(index=3)
    model, X = tabdet.BoostClassifier(**TREES, verbose=0), kept.drop(columns="churn")
    expected = tabdet.cross_validate(model, X, kept["churn"], cv=3)
    assert list(found) == ["row", "fold", "prediction", "probability_no", "probability_yes"]
    assert found["row"].tolist() == (kept.index + 1).tolist()
    assert found["prediction"].tolist() == expected.oof_predictions.tolist()
    np.testing.assert_allclose(found.iloc[:, 3:], expected.oof_probabilities, rtol=1e-12)
    assert all((found["fold"][test] == n).all() for n, (_, test) in enumerate(expected.splits, 1))


@pytest.mark.slow
def test_cv_writes_each_target_and_overwrites_no_model_or_input(run, frame):
    cv = f"cv {BOOST} --data.path train.csv --data.target size,visits --data.task regression"
    frame.fillna({"size": 0}).to_csv("train.csv", index=False)
    run(f"{cv} --folds 2 --output oof.tsv")
    columns = ["row", "fold", "size_prediction", "visits_prediction"]
    assert list(pd.read_csv("oof.tsv", sep="\t")) == columns
    tasks = "--model TabNet --model.max_epochs 1 --data.path train.csv --data.target churn,flag"
    run(f"cv {tasks} --folds 2 --output oof.csv")
    assert {"churn_probability_yes", "flag_prediction"} < set(pd.read_csv("oof.csv"))
    Path("m.tabdet").write_text("a model")
    assert "so not m.tabdet" in run(f"{cv} --folds 2 --output m.tabdet").err
    assert Path("m.tabdet").read_text() == "a model"
    assert "also an input" in run(f"{cv} --output train.csv", fails=True).err


def test_a_model_checkpoint_serves_like_the_model_file(run, frame):
    saver = "--trainer.callbacks+ ModelCheckpoint --trainer.callbacks.dirpath saved"
    fingerprint = run(f"{FIT} {saver}").fingerprint
    (path,) = map(Path.as_posix, Path("saved").iterdir())
    for command in ("predict", "test"):
        assert run(f"{command} {path} train.csv").out == run(f"{command} m.tabdet train.csv").out
    assert fingerprint in run(f"inspect {path}").out


def test_the_kept_config_trains_the_same_model(run, frame):
    first = run(f"{FIT} --model.random_state null --trainer.max_steps 5").fingerprint
    Path("again.yaml").write_text(run("inspect m.tabdet --print_config").out)
    assert run("fit --config again.yaml --output other.tabdet").fingerprint == first
    assert tabdet.load("other.tabdet").n_iter_ == [5]
    assert "are equal" in run("inspect m.tabdet other.tabdet").out


def test_a_printed_config_runs(run, frame):
    config = run(f"{FIT} --print_config").out
    assert yaml.safe_load(config)["model"]["class_path"] == "Boost"
    Path("fit.yaml").write_text(config)
    assert run("fit --config fit.yaml").fingerprint == run(FIT).fingerprint


def test_configs_as_people_write_them(run, frame):
    Path("c.yaml").write_text("trainer:\n  # max_steps: 3\n")
    assert run(f"{FIT} --config c.yaml").fingerprint == run(FIT).fingerprint
    assert "also an input" in run(f"{FIT} --config c.yaml --output c.yaml", fails=True).err
    Path("c.yaml").write_text(run("inspect m.tabdet --print_config").out)
    assert "accuracy" in run("cv --config c.yaml --folds 2").out
    for content, message in (("data: 3", "data"), ("data: {missing: [NO]}", "quote it")):
        Path("c.yaml").write_text(content)
        assert message in run(f"{FIT} --config c.yaml", fails=True).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_is_not_read_in_the_systems_encoding(encoding, run, frame):
    frame.rename(columns={"churn": "Kündigung"}).to_csv("train.csv", index=False)
    Path("configs").mkdir()
    Path("configs/short.yaml").write_text("max_steps: 2")
    config = "data:\r\n  target: Kündigung\r\ntrainer: short.yaml\r\n"
    Path("configs/c.yaml").write_bytes(config.encode(encoding))
    assert "Kündigung: 'yes'" in run(f"{FIT} --config configs/c.yaml").out
    assert tabdet.load("m.tabdet").n_iter_ == [2]
    for other in ("cp1252", "utf-16"):
        Path("configs/c.yaml").write_bytes(config.encode(other))
        assert "c.yaml: save it as UTF-8" in run(f"{FIT} --config configs/c.yaml", fails=True).err


def test_loggers_callbacks_and_splitters(run, frame):
    logger = "--trainer.logger CSVLogger --trainer.logger.save_dir logs"
    stopper = "--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor"
    splitter = "{class_path: sklearn.model_selection.TimeSeriesSplit, init_args: {n_splits: 2}}"
    run(f"{FIT} {HOLDING_OUT} --model.inner_cv '{splitter}' {logger} {stopper} valid_loss")
    assert "valid_auc" in pd.read_csv(next(Path("logs").rglob("metrics.csv")))
    assert "'nothing'" in run(f"{FIT} {stopper} nothing", fails=True).err.replace("`", "'")


def test_a_model_from_an_array(run, frame):
    X = frame[["ratio", "visits"]]
    model = tabdet.BoostClassifier(**TREES, verbose=0).fit(X.to_numpy(), frame["churn"])
    model.save("m.tabdet")
    frame[["churn", "ratio", "visits"]].to_csv("new.csv", index=False)
    out = pd.read_csv(io.StringIO(run("predict m.tabdet new.csv --keep churn").out))
    assert out["prediction"].tolist() == model.predict(X.to_numpy()).tolist()
    assert "array of 2 columns" in run("predict m.tabdet new.csv", fails=True).err
    assert "pass --data.target" in run("test m.tabdet new.csv", fails=True).err
    assert "accuracy" in run("test m.tabdet new.csv --data.target churn").out


def test_formulas_stay_text(run, frame):
    notes = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "-5", "007", "-", 'a "b"\nc']
    frame = frame.assign(churn=frame["churn"].replace("yes", "=yes"))
    frame.to_csv("train.csv", index=False)
    run(FIT)
    frame[:8].assign(**{"=note": notes}).to_csv("new.csv", index=False)
    run("predict m.tabdet new.csv --keep =note --output out.csv")
    out = pd.read_csv("out.csv", dtype=str)
    assert out["'=note"].tolist() == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert set(out["prediction"]) == {"'=yes", "no"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("--model.learning_rate 0.5", "the setting learning_rate: .* against 0.5"),
        ("--data.path other.csv", r"the training data: \w+ \(200 rows\) against \w+ \(199 rows\)"),
        ("--data.path turned.csv", "the order of the columns"),
        ("--model.categorical_features visits", "how 'visits' was read: numbers against categ"),
        ("--trainer.max_steps 2", "--trainer.max_steps: None against 2"),
    ],
)
@pytest.mark.slow
def test_inspect_says_why_models_differ(change, reason, run, frame):
    frame[1:].to_csv("other.csv", index=False)
    frame.iloc[:, ::-1].to_csv("turned.csv", index=False)
    run(FIT), run(f"{FIT} {change} --output other.tabdet")
    assert re.search(reason, run("inspect m.tabdet other.tabdet").out)


def test_inspect_shows_the_model_and_notices_the_release(run, frame, monkeypatch):
    first = run(FIT).fingerprint
    out = run("inspect m.tabdet").out
    for part in (first, "200 rows", f"torch {torch.__version__}", "town", "n_estimators"):
        assert part in out
    monkeypatch.setattr("tabdet.learning.prepare.__version__", "9.9")
    run(f"{FIT} --model.random_state 1 --output later.tabdet")
    assert "against 9.9" in run("inspect m.tabdet later.tabdet").out


def test_verify_names_what_differs(run, monkeypatch, tmp_path):
    record = checks.recorded()
    record["exp"]["values"] = record["boost-binary"]["predictions"] = "0"
    (tmp_path / "record.json").write_text(json.dumps(record))
    monkeypatch.setattr(checks, "RECORD", tmp_path / "record.json")
    monkeypatch.setattr(models, "MODELS", {"boost-binary": models.MODELS["boost-binary"]})
    out = run("verify", fails=True).out
    assert "bits for: exp, boost-binary." in out and "DIFFERENT predictions" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit", "Pass --model Boost"),
        ("fit --model Forest", "--model must be Boost or TabNet or SoftForest"),
        ("fit --model Boost --data.path train.csv --data.target churn", "Pass --output"),
        ("cv --model Boost --data.path train.csv", "Pass --data.target"),
        (f"{FIT} --data.target churm", "Is it 'churn'?"),
        (f"{FIT} --data.taget churn", "Is it --data.target?"),
        (f"{FIT} --data.path nothing.csv", "no file nothing.csv"),
        (f"{FIT} --data.weight churn", "two purposes"),
        (f"{FIT} --data.decimal x", "--data.decimal must be"),
        (f"{FIT} --data.task survival --data.target flag", "y must have two columns"),
        (f"{FIT} --model.n_d 3", "Boost has no setting 'n_d'"),
        (f"{FIT} --model.learning_rate -1", "--model.learning_rate must be a number"),
        (f"{FIT} --model.quantile 0.9", "not for classification"),
        (f"{FIT} --trainer.max_epochs many", "--trainer.max_epochs has a wrong value"),
        (f"{FIT} --trainer.precision 64", "precision"),
        (f"{FIT} --trainer.strategy nonsense", "nonsense"),
        (f"{FIT} --trainer.strategy ddp", "strateg"),
        (f"{FIT} --trainer.devices many", "devices"),
        (f"{FIT} --trainer.max_steps 0", "no step"),
        (f"{FIT} --data.weight size", "'size' needs a value"),
        ("predict m.tabdet train.csv --output out.xlsx", "must be a .csv"),
        (f"{FIT} --output nowhere/m", "the folder"),
        (f"{FIT} --output .", "not a file"),
        (f"{FIT} --output train.csv", "also an input"),
        ("fit --config train.csv", "config"),
        ("predict train.csv train.csv", "not a tabdet model file"),
        ("predict nothing train.csv", "nothing"),
        ("inspect", "model"),
        ("verify --device tpu", "device must be"),
        ("verify --device cuda:99", "no such GPU"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_a_short_message(line, message, run, frame):
    Path("m.tabdet").write_text("older")
    result = run(line, fails=True)
    assert message in result.err and len(result.err) < 400 and "Fingerprint" not in result.out
    assert sorted(path.name for path in Path().iterdir()) == ["m.tabdet", "train.csv"]
    assert Path("m.tabdet").read_text() == "older"


def test_a_late_fault_leaves_the_old_predictions(run, frame, monkeypatch):
    run(FIT)
    Path("out.csv").write_text("older")
    monkeypatch.setattr("tabdet.files.columns._CELLS_PER_CHUNK", 100)
    frame.assign(visits=[*frame["visits"][1:], "many"]).to_csv("new.csv", index=False)
    assert "data row 200" in run("predict m.tabdet new.csv --output out.csv", fails=True).err
    assert Path("out.csv").read_text() == "older" and not list(Path().glob(".*"))


class AsOnWindows(io.FileIO):
    def write(self, content):
        try:
            return super().write(content)
        except BrokenPipeError:
            raise OSError(errno.EINVAL, "Invalid argument") from None


@pytest.mark.parametrize("kind", [io.FileIO, AsOnWindows])
def test_a_closed_pipe_ends_a_command_quietly(kind, run, frame, monkeypatch, capsys):
    run(FIT)
    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(kind(writer, "w"), "utf-8") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert main(["predict", "m.tabdet", "?" * 300]) == 1 and capsys.readouterr().err
        assert main(["predict", "m.tabdet", "train.csv"]) == 141 and not capsys.readouterr().err


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_on_a_page(command, run):
    lines = run(f"{command} --help").out.splitlines()
    assert lines[0].startswith("usage: tabdet") and len(lines) < 55 and max(map(len, lines)) <= 100


def test_help_on_settings(run):
    assert "--model.n_steps" in run("fit --model TabNet --model.help").out
    assert "--model.pretraining_ratio" in run("pretrain --model.help").out


def test_help_gives_ranges_in_the_words_of_the_command_line(run):
    text = " ".join(run("fit --model.help").out.split())
    assert "an integer from 2 to 65536, or 'auto' or null. (default: auto)" in text
    assert "'log_loss'" in text and "'poisson'" in text and "(default: true)" in text
    assert not {"None", "True", "False"} & {word.strip(".,)") for word in text.split()}


def test_help_lists_the_options_of_workers_and_checkpoints(run):
    text = run("fit --help").out
    assert "--trainer.num_nodes" in text and "--trainer.checkpoint_interval" in text


@pytest.mark.slow
def test_loading_imports_no_duckdb_and_prediction_no_lightning(run, frame, tmp_path):
    run(FIT)
    script = """
import sys
import tabdet
assert tabdet.load("m.tabdet").n_iter_ and "duckdb" not in sys.modules
from tabdet.cli.main import main
assert main(["predict", "m.tabdet", "train.csv"]) == 0 and "lightning" not in sys.modules
"""
    assert run_python("-c", script, cwd=tmp_path).stdout.count("\n") == 201
