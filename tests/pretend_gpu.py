"""A stand-in for a GPU, which computes on the CPU but keeps a GPU's rules.

Tensors that were put on it say so, and mixing them with others is an error. It counts the times
that the host waits for it, and its graphs replay just the operations that they recorded.
"""

from contextlib import contextmanager, nullcontext
from weakref import WeakKeyDictionary

import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from tabdet.exact import devices
from tabdet.trees import histograms

CPU = torch.device("cpu")
WAITING = {"_local_scalar_dense", "nonzero", "equal", "bincount", "_unique2", "masked_select"}


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class PretendGPU(TorchFunctionMode):
    def __init__(self, name="cuda:0"):
        super().__init__()
        self.device, self._storages = torch.device(name), WeakKeyDictionary()
        self.n_waits = self.n_replays = self.n_operations = 0
        self.recording = None

    def holds(self, tensor):
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self._storages

    def put(self, tensor):
        with torch._C.DisableTorchFunction():
            assert self.device.type != "mps" or tensor.dtype != torch.float64, "MPS has no float64"
            self._storages[tensor.untyped_storage()] = True
        return tensor

    def wait(self):
        if self.recording is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        self.n_waits += 1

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
        if name in ("to", "cpu"):
            device, dtype, *_ = torch._C._nn._parse_to(
                *args[1:] or [CPU] * (name == "cpu"), **kwargs
            )
            result = args[0].to(dtype or args[0].dtype)
            return result if device is None else self._moved(result, device.type != "cpu")
        if kwargs.get("device") is not None or (name.startswith("new_") and held):
            wanted = torch.device(kwargs.pop("device", self.device)).type != "cpu"
            result = function(*args, **kwargs)
            if wanted and name in ("tensor", "new_tensor"):
                self._copy_in()
            return self.put(result) if wanted else result
        return function(*args, **kwargs)

    def _copy_in(self):
        if self.recording is not None:
            raise RuntimeError("a copy from the host cannot be captured")

    def _moved(self, tensor, to_gpu):
        if self.holds(tensor) == to_gpu:
            return tensor
        if to_gpu:
            self._copy_in()
        else:
            self.wait()
        return _Move.apply(tensor, self, to_gpu)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, to_gpu):
        ctx.way_back, result = (gpu, not to_gpu), tensor.clone()
        gpu._storages.pop(result.untyped_storage(), None)
        return gpu.put(result) if to_gpu else result

    @staticmethod
    def backward(ctx, gradient):
        return _Move.apply(gradient, *ctx.way_back), None, None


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
            held = [each for each in inputs if gpu.holds(each)]
            strays = [each for each in inputs if each.ndim and not gpu.holds(each)]
            if held and strays:
                # A GPU takes copies and indices from the host, and nothing else.
                takes_indices = name.startswith("index") and isinstance(args[1], list | tuple)
                allowed = tensors_in(args[1]) if takes_indices and gpu.holds(args[0]) else []
                is_allowed = all(any(each is other for other in allowed) for each in strays)
                assert name == "copy_" or is_allowed, f"{op} got tensors on two devices"
                gpu._copy_in()
            is_masked = name.startswith("index") and any(t.dtype == torch.bool for t in inputs[1:2])
            if held and (name in WAITING or is_masked):
                gpu.wait()
            result = op(*args, **kwargs)
            gpu.n_operations += bool(held)
            # Autograd makes up the gradients of unused outputs, on their device.
            is_made_up = torch._C._current_graph_task_id() >= 0 and name in ("zeros", "new_zeros")
            if (held and name != "copy_") or (is_made_up and result.dtype == torch.float32):
                list(map(gpu.put, tensors_in(result)))
            if gpu.recording is not None:
                gpu.recording.append((op, args, kwargs, result))
        return result


class _Graph:
    def __init__(self, gpu):
        self.gpu, self.operations = gpu, []

    @contextmanager
    def capturing(self, **options):
        self.gpu.recording = self.operations
        try:
            yield
        finally:
            self.gpu.recording = None

    def replay(self):
        self.gpu.n_replays += 1
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for op, args, kwargs, recorded in self.operations:
                if not op.is_view:
                    tree_map(Tensor.copy_, recorded, op(*args, **kwargs))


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
        (torch.cuda, "mem_get_info", lambda device: (2**30, 2**30)),
        (torch.cuda, "Stream", lambda device: None),
        (torch.cuda, "stream", nullcontext),
        (torch.cuda, "CUDAGraph", lambda: _Graph(gpu)),
        (torch.cuda, "graph", _Graph.capturing),
        (torch.backends.mps, "is_available", lambda: not is_cuda),
        (CUDAAccelerator, "setup_device", lambda self, device: None),
        (CUDAAccelerator, "teardown", lambda self: None),
        (histograms, "_triton_on", lambda device: None),
    ]:
        monkeypatch.setattr(owner, attribute, value)
    try:
        with gpu, _Operations(gpu):
            yield gpu
    finally:
        devices.check_device.cache_clear()
