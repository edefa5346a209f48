"""One test for each private part of numba, torch, Lightning or scikit-learn that tabdet uses.

If an upgrade fails one of these, mend the like-named part of `tabdet/internals.py`.
"""

import inspect
import re
import sys
from datetime import timedelta

import lightning.pytorch as pl
import numba
import numpy as np
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.cli import LightningCLI
from sklearn.metrics import log_loss, make_scorer

import tabdet
from tabdet import internals
from tests.processes import ROOT


def test_numba_option_nrt():
    with pytest.raises(Exception, match="NRT required"):
        numba.njit(lambda: np.zeros(3), **internals.NO_REFERENCE_COUNTS)()


def test_recording_gradients():
    @torch.library.custom_op("tabdet_tests::slope", mutates_args=())
    def slope(x: torch.Tensor) -> torch.Tensor:
        with internals.recording_gradients():
            x = x.detach().requires_grad_()
            return torch.autograd.grad((x * x).sum(), x)[0]

    assert slope(torch.ones(1)).item() == 2


def test_numba_trailing_zeros():
    count = internals.trailing_zeros
    assert numba.njit(lambda word: count(word))(40) == 3


def test_numba_cgutils():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("tabdet/**/*.py"))
    used = set(re.findall(r"llvm_utils\.(\w+)", source))
    assert used and all(hasattr(internals.llvm_utils, name) for name in used)


def test_numba_cpu_features():
    assert re.fullmatch(r"([-+][\w.-]+,?)*", internals.cpu_features())


def twice(x):
    return 2 * x


def test_numba_cache_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def n_loaded():
        dispatcher = numba.njit(twice)
        internals.cache_on_disk(dispatcher)
        assert dispatcher(2) == 4
        return sum(dispatcher.stats.cache_hits.values())

    assert [n_loaded(), n_loaded()] == [0, 1]
    for path in tmp_path.glob("**/*.nb?"):
        path.write_bytes(b"damaged")
        assert [n_loaded(), n_loaded()] == [0, 1]


def test_torch_buffers_of():
    module = torch.nn.BatchNorm1d(2)
    assert internals.buffers_of(module)["running_mean"] is module.running_mean


def test_torch_import_torch_compiler():
    internals.import_torch_compiler()
    assert "torch._dynamo" in sys.modules


def test_torch_backward_without_engine():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, name, constant, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, gradient):
            return None, None, *(gradient * each for each in ctx.saved_tensors[::-1])

    a, b = (torch.tensor([value], requires_grad=True) for value in (2.0, 3.0))

    def is_done(outputs):
        return internals.backward_without_engine(outputs, torch.tensor([5.0]))

    assert not is_done(a * b) and not is_done(Product.apply("", None, a + 1, b))
    for register in (a.register_hook, a.register_post_accumulate_grad_hook):
        with register(print):
            assert not is_done(Product.apply("", None, a, b))
    assert a.grad is b.grad is None and is_done(Product.apply("", torch.ones(1), a, b))
    assert (a.grad, b.grad) == (15, 10) and not is_done(Product.apply("", None, a, b))
    a.grad = b.grad = None
    assert is_done(Product.apply("", None, a, b.requires_grad_(False)))
    assert a.grad == 15 and b.grad is None


def test_torch_skip_profiler():
    def step(self):
        pass

    plain = type("Plain", (torch.optim.Optimizer,), {"step": internals.skip_profiler(step)})
    assert type(plain([torch.zeros(1)], {})).step is step


def test_torch_backend(tmp_path):
    store = dist.FileStore(str(tmp_path / "store"), 1)
    group = internals.backend("gloo", store, 0, 1, timedelta(seconds=20), "127.0.0.1")
    group.allreduce(total := torch.ones(1), dist.ReduceOp.SUM).wait()
    assert total == 1 and not dist.is_initialized()


@pytest.mark.filterwarnings("ignore")
def test_lightning_count_steps_from():
    class Module(pl.LightningModule):
        def setup(self, stage):
            self.automatic_optimization, self.seen = False, []
            internals.count_steps_from(self.trainer, step=6, steps_per_epoch=2)

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1)])

        def training_step(self, batch):
            self.seen.append((self.current_epoch, self.global_step))
            self.optimizers().step()

    tabdet.Trainer(max_epochs=5, enable_progress_bar=False).fit(module := Module(), range(2))
    assert module.seen == [(3, 6), (3, 7), (4, 8), (4, 9)]


def test_lightning_keep_cuda_cache(monkeypatch):
    monkeypatch.setattr(torch.cuda, "empty_cache", pytest.fail)
    module = tabdet.BoostModule("regression", n_estimators=1, validation_fraction=None)
    data = tabdet.TableDataModule(np.eye(4), np.arange(4.0))
    tabdet.Trainer(enable_progress_bar=False).fit(module, data)
    assert module.fitted.n_iter == [1]


def test_lightning_checks_at_epoch_end():
    assert internals.checks_at_epoch_end(EarlyStopping("x", check_on_train_epoch_end=True)) is True


def test_lightning_without_cuda_generators():
    """It repeats Lightning's method, so it must take all the steps that this takes."""
    ours, theirs = (
        set(re.findall(r"self\.[\w.]+\(|with [\w.]+\(", inspect.getsource(kind._run_stage)))
        for kind in (internals.WithoutCudaGenerators, pl.Trainer)
    )
    others = {"self._evaluation_loop.run(", "self.predict_loop.run(", "with isolate_rng("}
    assert theirs - ours == others


def test_lightning_without_instantiators():
    (name,) = [name for name in vars(internals.WithoutInstantiators) if name[:2] != "__"]
    assert callable(getattr(LightningCLI, name))


def test_sklearn_scorer_parts():
    scorer = make_scorer(log_loss, response_method="predict_proba", greater_is_better=False, a=1)
    assert internals.scorer_parts(scorer) == (log_loss, {"a": 1}, ("predict_proba",), -1)
    assert internals.scorer_parts(log_loss) is None
    longer = internals.with_scorer_options(scorer, b=2)
    assert [internals.scorer_parts(s).options for s in (scorer, longer)] == [
        {"a": 1},
        {"a": 1, "b": 2},
    ]


def test_no_other_file_touches_such_parts():
    private = r"\b(torch|numba|dist|pl|trainer|loop|stopper)(\.\w+)*\._(?!stop_training)[a-zA-Z]"
    private += r"|numba\.(cpython|np\.unsafe|core\.(caching|cgutils|codegen))|\._buffers\b|\.hooked"
    private += r"|\._(score_func|response_method)\b"
    for path in set(ROOT.glob("tabdet/**/*.py")) - {ROOT / "tabdet/internals.py"}:
        assert not re.search(private, path.read_text("utf-8")), path
