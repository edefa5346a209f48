"""The modules under `torch.export` and `torch.compile`."""

import copy
import gc
import shutil
import sys

import numpy as np
import pytest
import torch
from torch import nn

import tabdet
from tabdet import compiling
from tabdet.nn import SoftForest, TabNet
from tests import cases
from tests.processes import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compiling")]
NAMES = ["boost-text", "tabnet-options", "soft-features", "blend-multiclass"]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def module_and_rows(name):
    model = tabdet.load(ROOT / f"tests/saved/format2-{name}.tabdet")
    return model.module_, model._encode(cases.rows_for(model))


def assert_same_scores(function, module, X):
    for n_rows in (400, 7, 1):
        assert torch.equal(function(X[:n_rows].clone()), module(X[:n_rows]))


@pytest.mark.parametrize("name", NAMES)
def test_an_exported_program_takes_any_number_of_rows(name, tmp_path):
    module, X = module_and_rows(name)
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(module, (X[:5].clone(),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "program.pt2")
    assert_same_scores(torch.export.load(tmp_path / "program.pt2").module(), module, X)


@pytest.mark.skipif(sys.platform == "win32" and not shutil.which("cl"), reason="needs Visual C++")
@pytest.mark.parametrize("name", NAMES)
def test_a_module_compiles_to_one_graph(name):
    module, X = module_and_rows(name)
    assert_same_scores(torch.compile(module, fullgraph=True, dynamic=True), module, X)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_does_not_keep_its_examples_scores():
    module, X = module_and_rows("boost-text")
    assert_same_scores(torch.jit.trace(module, X[:5]), module, X)


def test_a_program_follows_its_state_and_keeps_no_model_alive():
    X = torch.from_numpy(cases.pseudo_random(50, 3))
    first, second = (SoftForest.from_inputs(X, n_trees=3, random_state=seed) for seed in (0, 1))
    second.values.data.normal_()
    gc.collect()
    n_kept, program = len(compiling._rebuilt), torch.export.export(first, (X,)).module()
    assert torch.equal(program(X), first(X)) and len(compiling._rebuilt) == n_kept + 1
    program.load_state_dict(second.state_dict())
    assert torch.equal(program(X), second(X))
    del program, first
    gc.collect()
    assert len(compiling._rebuilt) <= n_kept


@pytest.mark.parametrize("name", ["tabnet-options", "soft-features"])
def test_a_model_that_is_loaded_in_inference_mode(name):
    with torch.inference_mode():
        module, X = module_and_rows(name)
        assert torch.equal(torch.compile(module, backend="eager")(X), module(X))


def test_a_subclass_with_a_parameter_of_its_own():
    class Scaled(TabNet):
        def forward(self, X):
            return super().forward(X) * self.scale

    network, X = Scaled([0] * 3, 1), torch.randn(9, 3)
    network.scale = nn.Parameter(torch.tensor(2.0))
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    gradients = [
        torch.autograd.grad(f(X).sum(), [*network.parameters()]) for f in (network, compiled)
    ]
    assert all(map(torch.equal, *gradients))


def test_networks_of_equal_shapes_are_not_mistaken_for_each_other():
    X, run = torch.randn(9, 3), torch.compile(lambda net, X: net(X), backend="eager", dynamic=True)
    for options in ({}, {"gamma": 2.0}, {"mask_type": "sparsemax"}, {"n_d": np.int64(4)}):
        network = TabNet([0] * 3, 1, **options)
        network.weights[0].data.normal_()
        assert torch.equal(run(network, X), network(X))


@pytest.mark.parametrize("kind", ["soft", "exact", "native"])
def test_a_compiled_model_trains_as_the_plain_one(kind):
    X = torch.from_numpy(cases.pseudo_random(50, 3))
    head = (
        SoftForest.from_inputs(X, n_trees=3)
        if kind == "soft"
        else TabNet([0] * 3, 1, arithmetic=kind)
    )
    plain = nn.Sequential(nn.Identity() if kind == "exact" else nn.Linear(3, 3).double(), head)
    start, twin = copy.deepcopy(plain), copy.deepcopy(plain)
    for model in (plain, torch.compile(twin, fullgraph=True, backend="aot_eager")):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (model(X) - X[:, :1]).square().mean().backward()
            optimizer.step()
    for first, own, compiled in zip(*(m.parameters() for m in (start, plain, twin)), strict=True):
        assert not torch.equal(first, own)
        torch.testing.assert_close(compiled, own, rtol=1e-12, atol=0)
