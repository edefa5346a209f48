import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tabdet
from tabdet.learning.gradient_descent import TrainingData
from tabdet.learning.member_rows import MemberRows
from tabdet.learning.prepare import Hardware, Recipe, prepare
from tabdet.nn import TabNet
from tabdet.objectives import supervised
from tabdet.parallel import threads
from tabdet.table.table import Rows
from tabdet.tabnet import kernel_pass
from tabdet.tabnet.learner import PRETRAINING, TABNET

SMALL = {"n_d": 4, "n_a": 4, "numeric_embedding": None}


def setup_of(family, task, X, eval_sets, **settings):
    def rows(X):
        return Rows(X, X[:, 0] if task else None)

    recipe = Recipe(family, task, family.tasks[task][0](random_state=0, **settings))
    return prepare(recipe, rows(X), {name: rows(x) for name, x in eval_sets.items()}, Hardware())


@pytest.mark.parametrize(("n_columns", "n_members", "n_rows"), [(300, 2, 20), (10, 1, 1000)])
def test_a_pass_allocates_what_is_counted(n_columns, n_members, n_rows):
    network, X = TabNet([0] * n_columns, 1, n_members=n_members), torch.ones(n_rows, n_columns)
    TabNet([0], 1)(X[:1, :1]).sum().backward()  # Load the kernels.
    with threads.limited_to(1):
        counted = kernel_pass.training_bytes(network._program, n_members, n_rows)
        tracemalloc.start()
        network(X).sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    gradients = 8 * n_members * network._program.n_weights
    assert peak == pytest.approx(counted + gradients, rel=0.05)


@pytest.mark.parametrize("estimator", [tabdet.TabNetRegressor, tabdet.TabNetPretrainer])
@pytest.mark.parametrize(
    "settings", [{"batch_size": 90, "n_steps": 2000, "n_independent": 0}, {"n_d": 10**9}]
)
def test_what_cannot_fit_is_refused_before_a_network_is_built(estimator, settings, monkeypatch):
    monkeypatch.setattr("tabdet.memory.installed_memory", lambda: 400 * 10**6)
    monkeypatch.setattr("tabdet.tabnet.learner.TabNet", None)
    X = np.random.default_rng(0).normal(size=(90, 3))
    with pytest.raises(ValueError, match=r"network.*GB"):
        estimator(**settings, verbose=0).fit(X, X[:, 0])


class LargestTensor(TorchDispatchMode):
    def __init__(self, tables):
        super().__init__()
        self.n_bytes, self._given = 0, {t.values.untyped_storage().data_ptr() for t in tables}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if torch.is_tensor(result) and result.untyped_storage().data_ptr() not in self._given:
            self.n_bytes = max(self.n_bytes, result.untyped_storage().nbytes())
        return result


@pytest.mark.slow
@pytest.mark.parametrize(("family", "task"), [(TABNET, "regression"), (PRETRAINING, None)])
def test_no_tensor_is_near_the_size_of_a_table(family, task):
    X, later = np.random.default_rng(0).standard_normal((2, 50_000, 40), np.float32)
    settings = SMALL | {"max_epochs": 1, "batch_size": 2048, "n_members": 1}
    setup = setup_of(family, task, X, {"later": later}, **settings)
    with LargestTensor(setup.data.tables) as largest:
        learner = family.learner(setup)
        while not learner.is_done:
            learner.step()
        learner.importances(model := learner.result())
        if task:
            learner.problem.predictions_by(model)
    assert 0 < largest.n_bytes < X.nbytes / 4


def test_rows_are_numbered_through_the_evaluation_sets():
    X = np.random.default_rng(0).normal(size=(90, 3))
    eval_sets = {"single": X[50:60].astype(np.float32), "double": X[60:]}
    setup = setup_of(TABNET, "regression", X[:50], eval_sets, batch_size=8)
    problem, settings = supervised.build(setup.encoding.target, setup.data, setup.settings, None)
    rows = MemberRows(TrainingData(problem, settings, torch.device("cpu")), torch.arange(0))
    joined, picks = setup.data.joined("values"), torch.arange(90).flip(0)
    assert torch.equal(rows.of([0], picks[None])[0], joined[picks])
    assert torch.equal(
        rows.cells([0], picks.view(1, 30, 3))[0], joined.gather(0, picks.view(30, 3))
    )
