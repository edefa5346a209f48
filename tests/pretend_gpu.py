"""A stand-in for a GPU, which computes on the CPU but keeps a GPU's rules.

Tensors that were put on it say so, and mixing them with others is an error. It counts what costs
time on a real one, and its graphs replay just the operations that they recorded. tabdet's own
kernels run in a simulator.
"""

import gc
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tabdet.cuda import driver, self_test
from tabdet.exact import devices
from tabdet.objectives import base as objectives
from tests import simulated_cuda

CPU = torch.device("cpu")
# Their result, or its shape, is needed on the host.
WAITING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
}
# With deterministic algorithms on, CUDA sorts the indices of these.
SORTING = {"index_add", "scatter_add", "scatter_reduce", "scatter", "index_copy", "index_put"}
ALLOCATING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
RESHAPING = {"_unsafe_view", "squeeze_", "unsqueeze_", "t_", "transpose_", "detach_", "set_"}
_LAUNCHES_OF_A_SORT = 4  # a guess: a radix sort takes several passes


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class PretendGPU(TorchFunctionMode):
    """`counts` has these keys:

    launches: operations and replays of graphs that the host starts.
    graphed: operations that run within those replays.
    waits: the host needs a result.
    blocking_copies: from memory that is not pinned, or without `non_blocking`.
    syncs: waits and blocking copies, as both stall the host until the device is idle.
    sorting_scatters: scatters under deterministic algorithms.
    captures_open_to_collection: these fail if the garbage collector destroys another graph.
    The name of one of tabdet's kernels: its launches.
    """

    def __init__(self, name="cuda:0"):
        super().__init__()
        self.device, self.counts = torch.device(name), Counter()
        self._storages, self._pinned = weakref.WeakKeyDictionary(), weakref.WeakSet()
        self.sources = set()  # of the kernels that have run
        self.n_bytes = self.peak_bytes = 0
        self.capacity = 2**30
        self.most_threads = 3  # in a block. The simulator is slow at as many as a GPU has.
        self.recording = self.kept = None

    @contextmanager
    def counting(self):
        """Gives a Counter, which is filled when the block ends."""
        before, own = self.counts.copy(), Counter()
        yield own
        own.update(self.counts - before)

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self._storages

    def put(self, tensor):
        with torch._C.DisableTorchFunction():
            assert self.device.type != "mps" or tensor.dtype != torch.float64, "MPS has no float64"
            storage = tensor.untyped_storage()
        if storage not in self._storages:
            if self.n_bytes + storage.nbytes() > self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            self._allocate(storage.nbytes())
            self._storages[storage] = weakref.finalize(storage, self._allocate, -storage.nbytes())
        return tensor

    def release(self, tensor):
        with torch._C.DisableTorchFunction():
            self._storages.pop(tensor.untyped_storage(), lambda: None)()
        return tensor

    def launch(self, n_kernels=1):
        if self.recording is None:
            self.counts["launches"] += n_kernels

    def run_kernel(self, source, name, grid, n_threads, words):
        self.launch()
        self.counts[name] += 1
        self.sources.add(source)
        n_threads = min(n_threads, self.most_threads)
        run = partial(simulated_cuda.launch, source, name, grid, n_threads, words)
        run()
        if self.recording is not None:
            self.recording.append(run)

    def wait(self):
        if self.recording is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        self.counts.update(["waits", "syncs"])

    def copy_in(self, source=None, non_blocking=False):
        if self.recording is not None:
            raise RuntimeError("a copy from the host cannot be captured")
        if not (non_blocking and self._is_pinned(source)):
            self.counts.update(["blocking_copies", "syncs"])

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        held = bool(args) and isinstance(args[0], Tensor) and self.holds(args[0])
        if name == "__get__" and held:
            answers = {
                "device": self.device,
                "is_cuda": self.device.type == "cuda",
                "is_cpu": False,
            }
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name in ("backward", "grad"):  # The mode must stay on for functions that autograd calls.
            with self, without_overrides():
                return function(*args, **kwargs)
        if name in ("numpy", "__array__", "tolist") and held:
            assert name == "tolist" or kwargs.get("force"), "NumPy cannot read a tensor on a GPU"
            self.wait()
            return (
                function(*args, **kwargs) if name == "tolist" else function(*args, **kwargs).copy()
            )
        if name == "pin_memory":
            assert not held, "Only the host's memory can be pinned"
            pinned = args[0].clone()
            self._pinned.add(pinned.untyped_storage())
            return pinned
        if name in ("to", "cpu"):
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(
                *args[1:] or [CPU] * (name == "cpu"), **kwargs
            )
            result = args[0].to(dtype or args[0].dtype)
            if device is None or held == (device.type != "cpu"):
                return result
            self.wait() if held else self.copy_in(result, non_blocking)
            return _Move.apply(result, self, not held)
        if kwargs.get("device") is not None or (name.startswith("new_") and held):
            wanted = torch.device(kwargs.pop("device", self.device)).type != "cpu"
            result = function(*args, **kwargs)
            if wanted and name in ("tensor", "new_tensor", "as_tensor"):
                self.copy_in()
            elif wanted and not self.holds(result) and name not in ALLOCATING:
                self.launch()
            return self.put(result) if wanted else self.release(result)
        return function(*args, **kwargs)

    def _is_pinned(self, tensor):
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self._pinned

    def _allocate(self, n_bytes):
        self.n_bytes += n_bytes
        self.peak_bytes = max(self.peak_bytes, self.n_bytes)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, to_gpu):
        ctx.way_back, result = (gpu, not to_gpu), tensor.clone()
        gpu.launch(int(to_gpu))  # The other way, the clone has counted.
        return gpu.put(result) if to_gpu else gpu.release(result)

    @staticmethod
    def backward(ctx, gradient):
        gpu, to_gpu = ctx.way_back
        gpu.copy_in() if to_gpu else gpu.wait()
        return _Move.apply(gradient, gpu, to_gpu), None, None


@contextmanager
def without_overrides():
    modules = torch._tensor, torch.autograd
    names = "has_torch_function_unary", "has_torch_function"
    before = list(map(getattr, modules, names))
    for module, name in zip(modules, names, strict=True):
        setattr(module, name, lambda *_: False)
    try:
        yield
    finally:
        list(map(setattr, modules, names, before))


class _Operations(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        gpu, name, kwargs = self.gpu, op.overloadpacket.__name__, kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = tensors_in((args, kwargs))
            strays = [each for each in inputs if not gpu.holds(each)]
            held = len(strays) < len(inputs)
            if held:
                self._count_copies(name, args, strays)
                self._count_work(op, name, args, kwargs)
            result = op(*args, **kwargs)
            # Autograd makes up the gradients of unused outputs, on their device.
            is_made_up = torch._C._current_graph_task_id() >= 0 and name in ("zeros", "new_zeros")
            if (held and name != "copy_") or (is_made_up and result.dtype == torch.float32):
                list(map(gpu.put, tensors_in(result)))
            if gpu.recording is not None:
                gpu.kept.append((args, kwargs, result))
                if not (op.is_view or name in ALLOCATING):
                    gpu.recording.append(partial(_again, op, args, kwargs, result))
        return result

    def _count_copies(self, name, args, strays):
        """A GPU takes copies, indices and single numbers from the host, and nothing else."""
        gpu = self.gpu
        if name == "copy_":
            if not gpu.holds(args[0]):
                gpu.wait()
            elif strays and args[1].ndim:
                gpu.copy_in(*args[1:])
            return
        allowed = []
        if name.startswith("index") and isinstance(args[1], list | tuple) and gpu.holds(args[0]):
            allowed = tensors_in(args[1])
            if name.startswith("index_put") and not args[2].ndim and not _fills_a_mask(name, args):
                allowed.append(args[2])
        for each in strays:
            if any(each is other for other in allowed):
                gpu.copy_in()
            else:
                assert not each.ndim, f"{name} got tensors on two devices"

    def _count_work(self, op, name, args, kwargs):
        gpu, plain = self.gpu, name.removesuffix("_")
        indices = tensors_in(args[1]) if plain in ("index", "index_put") else []
        is_masked = any(each.dtype == torch.bool and gpu.holds(each) for each in indices)
        is_filled = _fills_a_mask(name, args)
        repeats = name == "repeat_interleave" and kwargs.get("output_size") is None
        if name in WAITING or repeats or (is_masked and not is_filled):
            gpu.wait()
        accumulates = plain == "index_put" and len(args) > 3 and args[3]
        is_deterministic = torch.are_deterministic_algorithms_enabled()
        sorts = accumulates or (plain in SORTING and is_deterministic and not is_filled)
        gpu.counts["sorting_scatters"] += sorts
        if not (op.is_view or name in ALLOCATING or name in RESHAPING):
            gpu.launch(_LAUNCHES_OF_A_SORT if sorts or name == "sort" else 1)


def _again(op, args, kwargs, result):
    tree_map(Tensor.copy_, result, op(*args, **kwargs))


def _fills_a_mask(name, args):
    """torch turns `x[mask] = number` into `masked_fill_`."""
    if not name.startswith("index_put") or (len(args) > 3 and args[3]):
        return False
    return [each.dtype for each in tensors_in(args[1])] == [torch.bool] and not args[2].ndim


class _Graph:
    def __init__(self, gpu):
        self.gpu, self.operations = gpu, []
        self.kept = []  # A graph's memory stays its own.

    @contextmanager
    def capturing(self, **options):
        self.gpu.wait()
        self.gpu.counts["captures_open_to_collection"] += gc.isenabled()
        self.gpu.recording, self.gpu.kept = self.operations, self.kept
        try:
            yield
        finally:
            self.gpu.recording = self.gpu.kept = None

    def replay(self):
        self.gpu.counts.update(["replays", "launches"])
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self.gpu.counts["graphed"] += len(self.operations)
            for operation in self.operations:
                operation()


@contextmanager
def pretend_gpu(monkeypatch, name="cuda:0"):
    gpu, is_cuda = PretendGPU(name), name != "mps"
    for owner, attribute, value in [
        (torch.cuda, "is_available", lambda: is_cuda),
        (torch.cuda, "device_count", lambda: int(is_cuda)),
        (torch.cuda, "device", lambda device: nullcontext()),
        (torch.cuda, "_is_in_bad_fork", lambda: False),
        (torch.cuda, "get_rng_state_all", list),
        (torch.cuda, "is_current_stream_capturing", lambda: False),
        (torch.cuda, "mem_get_info", lambda device: (gpu.capacity - gpu.n_bytes, gpu.capacity)),
        (torch.cuda, "synchronize", lambda device=None: gpu.wait()),
        (torch.cuda, "Stream", lambda device: None),
        (torch.cuda, "stream", nullcontext),
        (torch.cuda, "CUDAGraph", lambda: _Graph(gpu)),
        (torch.cuda, "graph", _Graph.capturing),
        (torch.backends.mps, "is_available", lambda: not is_cuda),
        (CUDAAccelerator, "setup_device", lambda self, device: None),
        (CUDAAccelerator, "teardown", lambda self: None),
        (driver, "load", lambda source, device: partial(gpu.run_kernel, source)),
        (driver, "n_processors", lambda device: 1),
    ]:
        monkeypatch.setattr(owner, attribute, value)
    try:
        with gpu, _Operations(gpu):
            yield gpu
    finally:
        devices.check_device.cache_clear()
        self_test.passes.cache_clear()
        objectives._zeros.cache_clear()
