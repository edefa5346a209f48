"""Trials, a soft forest's trees and the spread are steps like any other."""

import signal
from collections import Counter
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback

import tabdet
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.stages import Fit
from tabdet.table.table import Rows
from tabdet.trees.booster import Booster
from tabdet.verify import checks
from tests import cases
from tests.processes import run_python

STAGES = [
    ("boost-trials", "trials"),
    ("soft-regressor", "trees"),
    ("boost-regressor", "spread"),
    ("tabnet-regressor", "spread"),
]
every_stage = pytest.mark.parametrize(("name", "stage"), STAGES)


@pytest.fixture
def rounds(monkeypatch):
    """Counts boosting rounds by stage. `rounds.actions` has what to do within a given one."""
    counts, step = Counter(), Booster.step
    counts.actions = {}

    def counting(self):
        counts[self.stage] += 1
        counts.actions.pop((self.stage, counts[self.stage]), int)()
        step(self)

    monkeypatch.setattr(Booster, "step", counting)
    return counts


def outcome(model):
    return checks.identify(model), model.history_, model.validation_scores_, model.settings_


@every_stage
@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_leaves_a_checkpoint_and_no_round_is_repeated(
    name, stage, number, error, rounds, tmp_path, capsys
):
    expected, whole = outcome(cases.fit(name)), dict(rounds)
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    rounds.clear()
    at = whole[stage] // 2
    rounds.actions[stage, at] = partial(signal.raise_signal, number)
    with pytest.raises(error):
        cases.fit(name, checkpoint_dir=tmp_path)
    assert rounds[stage] == at
    assert handlers == [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    assert outcome(cases.fit(name, checkpoint_dir=tmp_path)) == expected
    assert rounds == whole and f"of the {stage}" in capsys.readouterr().err


@every_stage
def test_ctrl_c_works_again_and_again(name, stage, rounds):
    for _ in range(2):
        rounds.clear()
        rounds.actions[stage, 2] = partial(signal.raise_signal, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            cases.fit(name)
        assert rounds[stage] == 2


@every_stage
def test_the_bar_names_the_stage(name, stage, capfd):
    cases.fit(name, verbose=1)
    shown = capfd.readouterr().err
    assert f"on cpu ({stage})" in shown and shown.count("\n") == 1
    assert "on cpu: 100%" in shown.split("\r")[-1]


def test_a_resumed_fit_has_one_bar(tmp_path, capfd):
    class Crash(Callback):
        def on_train_batch_end(self, trainer, *_):
            assert trainer.global_step != 4

    with pytest.raises(AssertionError):
        cases.fit("boost-binary", checkpoint_dir=tmp_path, callbacks=Crash())
    for first in ("4/6", "6/6"):
        cases.fit("boost-binary", checkpoint_dir=tmp_path, verbose=1)
        notice, bar = capfd.readouterr().err.removesuffix("\n").split("\n")
        assert "resuming" in notice and first in bar.split("\r")[1]
        assert "6/6" in bar.split("\r")[-1] and "-" not in bar


def test_sigterm_reaches_the_programs_own_handler_and_is_never_lost(rounds):
    seen = []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(rounds["spread"]))
    try:
        cases.fit("boost-regressor")
        last = rounds.pop("spread")
        rounds.actions["spread", last] = partial(signal.raise_signal, signal.SIGTERM)
        with pytest.raises(SystemExit, match="143"):
            cases.fit("boost-regressor")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [last]


def test_a_stop_by_a_callback_is_not_kept_for_the_next_attempt(tmp_path):
    class Stop(Callback):
        def on_train_batch_end(self, trainer, *_):
            trainer.should_stop = trainer.global_step == 2

    fit = partial(cases.fit, "boost-regressor", checkpoint_dir=tmp_path, checkpoint_interval=0)
    assert max(fit(callbacks=Stop()).n_iter_) == 2
    assert checks.identify(fit()) == checks.recorded()["boost-regressor"]


def test_limits_count_only_the_main_stage(rounds):
    module = tabdet.BoostModule("regression")
    trainer = tabdet.Trainer(max_steps=3, enable_progress_bar=False)
    trainer.fit(module, tabdet.TableDataModule(*cases.table()[:2]))
    assert rounds["training"] == trainer.global_step == 3
    assert rounds["trials"] > 3 < rounds["spread"]


def new_fit(name):
    model, X, y, weight = cases.case(name)
    recipe = Recipe(model._family, "regression", model._settings)
    return Fit(prepare(recipe, Rows(X, y, weight), {}, Hardware()), is_resumable=True)


@pytest.mark.parametrize("name", ["boost-forecast", "soft-regressor", "tabnet-forecast"])
@pytest.mark.slow
def test_a_learner_can_be_swapped_for_a_new_one_at_any_step(name, tmp_path):
    fit, n_steps = new_fit(name), 0
    while not fit.is_done:
        fit.step()
        n_steps += 1
        if n_steps < 20 or n_steps % 10 == 0:
            if fit.current is fit.main and fit.main and fit.main.n_steps:
                fit.snapshot()  # It must not disturb the fit.
            torch.save(fit.state_dict(), tmp_path / "state")
            fit = new_fit(name)
            fit.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    assert fit.result().fingerprint == checks.recorded()[name]["fingerprint"]


def test_settings_cannot_be_reassigned():
    with pytest.raises(AttributeError, match="Settings never change"):
        new_fit("boost-forecast").setup.settings.patience = 3


@pytest.mark.slow
def test_a_fit_needs_no_lightning():
    script = """
import sys
from tabdet.families import FAMILIES
from tabdet.stages import Fit
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.table.table import Rows
from tabdet.trees.settings import BoostRegressorSettings
recipe = Recipe(FAMILIES["Boost"], "regression", BoostRegressorSettings(n_estimators=2))
rows = Rows([[i] for i in range(50)], [*range(50)])
assert Fit(prepare(recipe, rows, {}, Hardware())).result().n_iter
assert "lightning" not in sys.modules
"""
    run_python("-c", script)
