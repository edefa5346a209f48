"""A new loss and a new family, added as docs/architecture.md says, without editing the package."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from sklearn.linear_model import LinearRegression

import tabdet
from tabdet.derived.columns import Derived
from tabdet.estimators.regressor import Regressor
from tabdet.exact.compiler import formula
from tabdet.exact.primitives import indicator
from tabdet.families import FAMILIES
from tabdet.learning.family import Family
from tabdet.learning.gradient_descent import GradientLearner, TrainingData
from tabdet.learning.gradient_settings import GradientSettings, UpdateFactors
from tabdet.objectives import losses, supervised
from tabdet.objectives.base import Pointwise
from tabdet.objectives.settings import RegressionLossSettings
from tabdet.resizable import ResizableModule
from tabdet.settings import with_auto
from tests import cases
from tests.processes import run_python

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 3))
Y = 5 + X @ [1.0, -2.0, 0.0] + RNG.normal(size=2000)


# A loss: squared error in which too low a prediction costs nine times as much.


@formula
def cost(raw, y):
    return indicator(raw < y) * 8.0 + 1.0


@formula
def expectile(raw, y, shape, size):
    return (raw - y) * (raw - y) * cost(raw, y) * 0.5


@formula
def expectile_derivatives(raw, y, shape, size):
    return (raw - y) * cost(raw, y), cost(raw, y)


class Expectile(Pointwise):
    loss, derivatives = expectile, expectile_derivatives


@pytest.mark.parametrize("family", cases.FAMILIES)
@pytest.mark.slow
def test_a_new_loss_trains_every_family(family, monkeypatch, tmp_path):
    model = cases.quick(family, loss="expectile")
    with pytest.raises(ValueError, match=r"loss must be .* not 'expectile'"):
        model.fit(X, Y)
    entry = losses.additive(lambda settings, scale: Expectile(), degree=2, factor=2.0)
    monkeypatch.setitem(losses.LOSSES, "expectile", entry._replace(metrics=("mse",)))
    model.fit(X, Y).save(tmp_path / "m")
    # The 0.9-expectile of a standard normal is 0.862.
    assert np.mean(tabdet.load(tmp_path / "m").predict(X) - Y) == pytest.approx(0.862, abs=0.15)
    assert list(model.validation_scores_) == ["loss", "mse"]
    with pytest.raises(ValueError, match="not for classification"):
        cases.quick(family, "Classifier", loss="expectile").fit(X, Y > 5)


# A family: linear regression.


@dataclass(kw_only=True, eq=False)
class LinearSettings(GradientSettings, RegressionLossSettings):
    pass


class Linear(ResizableModule):
    def __init__(self):
        super().__init__()
        self.structure, self.derived = {}, Derived()
        for name in ("slopes", "center"):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))

    def forward(self, X):
        return self.derived(X).double() @ self.slopes + self.center


class TrainableLinear:
    def __init__(self, data):
        self.data, self.X = data, data.problem.data.joined("values").double()
        ones = torch.ones_like(self.X[0])
        self.weights = torch.nn.ParameterList(ones * 0 for _ in data.problem.data.folds)
        self.update_factors = [UpdateFactors(ones, ones, ones * 0)] * len(self.weights)

    def scores(self, member, weights, rows):
        return (self.X[rows] @ weights)[None] + self.data.problem.start

    def forward(self, active, step):
        rows = self.data.batches.at(step)[active]
        scores = [self.scores(m, self.weights[m], own) for m, own in zip(active, rows, strict=True)]
        scores, weight = torch.stack(scores, 1), self.data.weight[rows] / rows.shape[1]
        objective, *terms = self.data.loss_terms(scores.detach(), rows, weight)
        return scores, objective.slopes(*terms).view_as(scores)

    def model(self, weights, is_constant):
        model, (center, unit) = Linear(), self.data.problem.scale
        kept = [own * (not constant) for own, constant in zip(weights, is_constant, strict=True)]
        model.slopes = torch.stack(kept).mean(0)[:, None] * unit
        model.center = center + unit * self.data.problem.start
        return model

    def importances(self, model):
        return model.slopes[:, 0].abs() / model.slopes.abs().sum()


def build_learner(setup):
    problem, settings = supervised.build(setup.encoding.target, setup.data, setup.settings)
    defaults = {"max_epochs": 60, "batch_size": 200, "learning_rate": 0.02, "patience": 5}
    settings = with_auto(settings, weight_decay=0.0, **defaults)
    return GradientLearner(TrainableLinear(TrainingData(problem, settings, setup.hardware.device)))


LINEAR = Family(
    name="Linear",
    title="Linear",
    summary="A linear model.",
    tasks={"regression": (LinearSettings, f"{__name__}:LinearRegressor")},
    module=Linear,
    resolve_folds=lambda settings, *_: with_auto(settings, n_members=2, validation_fraction=0.2),
    learner=build_learner,
)


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressor(Regressor, LinearSettings):
    _family = LINEAR


class Crash(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 13:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_a_new_family_gets_intervals_files_checkpoints_and_cross_validation(monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, LINEAR.name, LINEAR)
    saver = ModelCheckpoint(tmp_path)
    model = LinearRegressor(verbose=0, callbacks=saver).fit(X, Y)
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X, Y).predict(X), atol=0.3)
    assert cases.coverage(model, X, Y) == pytest.approx(0.9, abs=0.03)
    model.set_params(callbacks=None).save(tmp_path / "m")
    with pytest.raises(KeyboardInterrupt):
        LinearRegressor(verbose=0, checkpoint_dir=tmp_path, callbacks=Crash()).fit(X, Y)
    resumed = LinearRegressor(verbose=0, checkpoint_dir=tmp_path).fit(X, Y)
    for other in (resumed, tabdet.load(tmp_path / "m"), tabdet.load(saver.best_model_path)):
        assert type(other) is LinearRegressor and other.fingerprint_ == model.fingerprint_
    assert tabdet.cross_validate(model, X, Y, cv=2).scores["r2"].min() > 0.8


@pytest.mark.slow
def test_a_new_family_is_on_the_command_line(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.c_[X, Y], delimiter=",", header="a,b,c,y", comments="")
    script = """
from tests.test_extending import FAMILIES, LINEAR
FAMILIES[LINEAR.name] = LINEAR
from tabdet.cli.main import main
main("fit --model Linear --data.path t.csv --data.target y --output m".split())
main("test m t.csv".split())
"""
    assert "Scores on 2,000 rows" in run_python("-c", script, cwd=tmp_path).stdout
