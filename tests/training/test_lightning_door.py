"""What `Trainer.fit` and a `ModelCheckpoint` leave behind is a whole model."""

import copy
import datetime
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.base import clone

import tabdet
from tabdet.verify import checks
from tests import cases

X, SIGNAL, _ = cases.table()
MODULES = {
    "BoostRegressor": (tabdet.BoostModule, "regression", {"n_estimators": 12}),
    "BoostClassifier": (tabdet.BoostModule, "classification", {"n_estimators": 12}),
    "TabNetRegressor": (tabdet.TabNetModule, "regression", {"max_epochs": 2}),
    "TabNetMultiTaskClassifier": (tabdet.TabNetModule, "multitask", {"max_epochs": 2}),
    "SoftForestClassifier": (tabdet.SoftForestModule, "classification", {"max_epochs": 2}),
    "TabNetPretrainer": (tabdet.PretrainModule, None, {"max_epochs": 2}),
}
TARGETS = {
    "regression": SIGNAL,
    "classification": cases.labels(SIGNAL, 2),
    "multitask": np.column_stack([SIGNAL > 0, SIGNAL > 1]),
    None: None,
}


def train(module, task, **options):
    trainer = tabdet.Trainer(enable_progress_bar=False, **options)
    trainer.fit(module, tabdet.TableDataModule(X, TARGETS[task]))
    return trainer


@pytest.mark.parametrize("name", MODULES)
def test_every_route_gives_the_estimators_model(name, tmp_path):
    kind, task, settings = MODULES[name]
    expected = getattr(tabdet, name)(n_members=2, verbose=0, **settings).fit(X, TARGETS[task])
    module, saver = kind(task, n_members=2, **settings), ModelCheckpoint(tmp_path)
    train(module, task, callbacks=saver).save_checkpoint(tmp_path / "after", weights_only=True)
    module.to_estimator().save(tmp_path / "saved")
    with open(saver.best_model_path, "rb") as file:
        modules = [module, *map(kind.load_from_checkpoint, [saver.best_model_path, file])]
    models = [each.to_estimator() for each in modules]
    models += map(tabdet.load, [saver.best_model_path, tmp_path / "after", tmp_path / "saved"])
    method = "predict" if task else "transform"
    for model in models:
        assert type(model) is type(expected) and model.fingerprint_ == expected.fingerprint_
        assert model.get_params() == expected.get_params() | {"verbose": 1}
        assert (model.settings_, model.history_) == (expected.settings_, expected.history_)
        np.testing.assert_array_equal(getattr(model, method)(X), getattr(expected, method)(X))


class StopAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = trainer.global_step == self.step


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_workers", [1, 2])
@pytest.mark.parametrize("name", ["boost-tweedie", "boost-forecast", "tabnet-regressor"])
@pytest.mark.slow
def test_a_checkpoint_is_the_model_of_a_fit_that_stopped_there(name, n_workers, tmp_path):
    saver = ModelCheckpoint(
        tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1, save_last=True
    )
    model = cases.fit(name, callbacks=saver, n_workers=n_workers)
    assert checks.identify(model) == checks.recorded()[name]
    for step in (1, 3):
        loaded = tabdet.load(tmp_path / f"step={step}.ckpt")
        stopped = cases.fit(name, callbacks=StopAt(step))
        assert checks.identify(loaded) == checks.identify(stopped)
        assert loaded.validation_scores_ == stopped.validation_scores_


@pytest.mark.slow
def test_a_loaded_encoder_is_fine_tuned_and_a_loaded_model_goes_on(tmp_path):
    train(encoder := tabdet.PretrainModule(max_epochs=1), None).save_checkpoint(tmp_path / "e")
    pretrained = tabdet.PretrainModule.load_from_checkpoint(tmp_path / "e").fitted
    module = tabdet.TabNetModule("regression", pretrained=pretrained, max_epochs=1)
    train(module, "regression").save_checkpoint(tmp_path / "m")
    model = tabdet.load(tmp_path / "m")
    assert model.pretrainer.fingerprint_ == encoder.fitted.fingerprint
    assert clone(model).fit(X, SIGNAL).fingerprint_ == module.fitted.fingerprint
    again = tabdet.TabNetModule.load_from_checkpoint(tmp_path / "m", map_location="cpu")
    train(again, "regression")
    assert again.fitted.fingerprint == module.fitted.fingerprint
    further = tabdet.TabNetModule(
        "regression", pretrained=pretrained, warm_start=again.fitted, max_epochs=1
    )
    train(further, "regression")
    model.set_params(warm_start=True, verbose=0).fit(X, SIGNAL)
    assert model.fingerprint_ == further.fitted.fingerprint


@pytest.mark.parametrize("n_workers", [1, 2])
@pytest.mark.slow
def test_ctrl_c_within_a_step_is_saved_on_exception(n_workers, tmp_path):
    class Interrupt(Callback):
        def on_before_optimizer_step(self, trainer, *_):
            if trainer.global_step == 2:
                signal.raise_signal(signal.SIGINT)

    saver = ModelCheckpoint(tmp_path, save_last=True, save_on_exception=True)
    with pytest.raises(KeyboardInterrupt):
        cases.fit("tabnet-regressor", callbacks=[saver, Interrupt()], n_workers=n_workers)
    expected = cases.fit("tabnet-regressor", callbacks=StopAt(3))
    assert tabdet.load(tmp_path / "last.ckpt").fingerprint_ == expected.fingerprint_


@pytest.mark.skipif(
    not hasattr(ModelCheckpoint(), "save_on_exception"), reason="Early Lightning 2.5 lacks it."
)
def test_an_error_within_a_step_keeps_the_last_saved_model(tmp_path):
    class Fail(Callback):
        def on_before_optimizer_step(self, trainer, *_):
            if trainer.current_epoch:
                self.saved = tabdet.load(tmp_path / "last.ckpt").fingerprint_
                raise ZeroDivisionError

    saver, fail = ModelCheckpoint(tmp_path, save_last=True, save_on_exception=True), Fail()
    with pytest.raises(ZeroDivisionError):
        cases.fit("tabnet-regressor", callbacks=[saver, fail])
    assert tabdet.load(tmp_path / "last.ckpt").fingerprint_ == fail.saved


@pytest.mark.parametrize("name", ["boost-regressor", "tabnet-regressor"])
@pytest.mark.slow
def test_a_callback_can_keep_the_model_so_far(name):
    class Keeper(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if trainer.global_step == 3:
                self.kept = [module.to_estimator(), copy.deepcopy(module).to_estimator()]

    assert (
        checks.identify(cases.fit(name, callbacks=(keeper := Keeper()))) == checks.recorded()[name]
    )
    expected = cases.fit(name, callbacks=StopAt(3)).fingerprint_
    assert [each.fingerprint_ for each in keeper.kept] == [expected] * 2


class Stumps(tabdet.BoostModule):
    def __init__(self, n_trees):
        super().__init__("regression", n_estimators=n_trees, max_depth=1)
        self.save_hyperparameters()

    def on_train_end(self):
        super().on_train_end()
        self.last_step = self.global_step


@pytest.mark.parametrize(("limit", "last_step"), [({}, 7), ({"max_steps": 4}, 4)])
@pytest.mark.slow
def test_a_subclass_keeps_its_arguments_and_its_hooks(limit, last_step, tmp_path):
    for attempt in "12":  # The second finds the run finished.
        saver, module = ModelCheckpoint(tmp_path / attempt, save_last=True), Stumps(7)
        train(module, "regression", checkpoint_dir=tmp_path, callbacks=saver, **limit)
        loaded = Stumps.load_from_checkpoint(saver.last_model_path, hparams_file=None, strict=True)
        assert module.last_step == last_step and loaded.hparams.n_trees == 7
        assert loaded.fitted.fingerprint == module.fitted.fingerprint


def test_a_subclass_that_replaces_on_train_start_takes_no_step_beyond_the_limit(tmp_path):
    class Own(tabdet.BoostModule):
        def on_train_start(self):
            pass

    class Crash(Callback):
        def on_train_batch_end(self, trainer, *_):
            assert trainer.global_step != 4

    module = Own("regression", n_estimators=9, validation_fraction=None)
    with pytest.raises(AssertionError):
        train(module, "regression", checkpoint_dir=tmp_path, max_steps=4, callbacks=Crash())
    train(module, "regression", checkpoint_dir=tmp_path, max_steps=4)
    assert module.fitted.n_iter == [4]


def test_fine_tuning_from_a_supervised_network():
    train(first := tabdet.TabNetModule("classification", max_epochs=1), "classification")
    module = tabdet.TabNetModule("regression", pretrained=first.fitted, max_epochs=1)
    train(module, "regression")
    assert module.to_estimator().fingerprint_ == module.fitted.fingerprint


def test_a_checkpoint_by_time_is_warned_about(tmp_path):
    saver = ModelCheckpoint(tmp_path, train_time_interval=datetime.timedelta(seconds=1))
    with pytest.warns(UserWarning, match="train_time_interval"):
        cases.fit("boost-binary", callbacks=saver)


class Explosive:
    def __reduce__(self):
        return pytest.fail, ("A checkpoint's pickle was run.",)


def test_a_checkpoint_may_hold_any_object_and_none_is_built(tmp_path):
    class Hoarder(Callback):
        def state_dict(self):
            return {"best": np.float64(1), "thing": Explosive()}

    saver = ModelCheckpoint(tmp_path)
    model = cases.fit("boost-binary", callbacks=[saver, Hoarder()])
    assert tabdet.load(saver.best_model_path).fingerprint_ == model.fingerprint_


def test_files_that_hold_no_such_model_say_so(tmp_path):
    module = tabdet.BoostModule("regression", n_estimators=2)
    with pytest.raises(ValueError, match="no model yet"):
        module.to_estimator()
    train(module, "regression", checkpoint_dir=tmp_path).save_checkpoint(tmp_path / "m")
    with pytest.raises(ValueError, match="is of Boost, not TabNetModule"):
        tabdet.TabNetModule.load_from_checkpoint(tmp_path / "m")
    torch.save({"state_dict": module.state_dict()}, tmp_path / "weights")
    for path in (tmp_path / "weights", *tmp_path.glob("*/last.ckpt")):
        with pytest.raises(ValueError, match="nor a checkpoint that holds one"):
            tabdet.BoostModule.load_from_checkpoint(path)
    content = (tmp_path / "m").read_bytes()
    at = content.index(b'{"__metadata__"') + 200
    for damaged in (content[: len(content) // 2], content[:at] + b"?" + content[at + 1 :]):
        (tmp_path / "m").write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            tabdet.load(tmp_path / "m")


def test_a_module_refuses_arguments_that_are_not_its_own():
    with pytest.raises(ValueError, match="task must be 'classification' or 'regression'"):
        tabdet.BoostModule("multitask")
    with pytest.raises(TypeError, match="takes no pretrained"):
        tabdet.BoostModule("regression", pretrained=object())


def test_loggers_get_the_settings_and_the_fingerprint(tmp_path):
    logger = CSVLogger(tmp_path)
    model = tabdet.BoostRegressor(n_estimators=5, random_state=None, logger=logger, verbose=0)
    model.fit(X, SIGNAL)
    logged = yaml.safe_load(Path(logger.log_dir, "hparams.yaml").read_text())
    assert logged.pop("fingerprint") == model.fingerprint_ and logged.pop("task") == "regression"
    assert logged == {name: getattr(model, name) for name in model.settings_} | {
        f"resolved/{name}": repr(value) if isinstance(value, list) else value
        for name, value in model.settings_.items()
    }
    assert logged["learning_rate"] == "auto" != logged["resolved/learning_rate"]


def test_a_logger_that_refuses_them_does_not_cost_the_model(tmp_path):
    class Strict(CSVLogger):
        def log_hyperparams(self, params):
            if params:
                raise RuntimeError("too long")

    with pytest.warns(UserWarning, match="Strict could not record the settings.*: too long"):
        model = cases.fit("boost-binary", logger=Strict(tmp_path))
    assert checks.identify(model) == checks.recorded()["boost-binary"]
