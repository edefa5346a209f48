"""A whole model as one torch operator, for `torch.compile` and `torch.export`.

A compiler that saw the arithmetic would fuse and reorder it, and so change the bits. It sees this
operator instead, which takes a model's description and state, and runs that model as usual.
"""

from __future__ import annotations

import ast
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from tabdet.internals import recording_gradients

_kinds: dict[str, type[Model]] = {}
_rebuilt: dict[tuple[Any, ...], tuple[Model, list[str]]] = {}


class Model(nn.Module):
    """Encoded rows to raw scores. The constructor takes `structure`; `center` is (outputs,)."""

    structure: Any
    center: Any
    _kind: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if Model in cls.__bases__:  # A user's subclass runs as the model that it extends.
            cls._kind, _kinds[cls.__name__] = cls.__name__, cls

    def forward(self, X: Tensor) -> Tensor:
        if not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            return self._raw_scores(X)
        state: dict[str, Tensor] = dict(self.named_parameters(remove_duplicate=False))
        state.update(self.named_buffers(remove_duplicate=False))
        description = _literal([self._kind, self.structure, list(state)])
        return torch.ops.tabdet.raw_scores(X, list(state.values()), description, len(self.center))

    def _raw_scores(self, X: Tensor) -> Tensor:
        raise NotImplementedError

    def _follow_buffers(self) -> None:
        """Forget what was worked out from the buffers, if they have been overwritten since."""


def _literal(value: Any) -> str:
    """`repr`, for a compiler that may hold numbers as symbols. It compiles anew if they change."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar  # slow to import

    if isinstance(value, dict):
        return "{" + ",".join([f"'{key}':{_literal(own)}" for key, own in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join([_literal(each) for each in value]) + "]"
    return repr(value if value is None or isinstance(value, str) else guard_scalar(value))


def _model(description: str, state: Sequence[Tensor]) -> tuple[Model, list[str]]:
    """A model that shares the state's memory, so it follows an optimiser's steps; and the state's
    names. It is kept while all of the state lives."""
    key = description, *((each.data_ptr(), each.shape, each.stride(), each.dtype) for each in state)
    if (found := _rebuilt.get(key)) is None:
        kind, structure, names = ast.literal_eval(description)
        with torch.inference_mode(False):
            model = _kinds[kind](**structure).requires_grad_(False)
            aliases = {name: each.detach() for name, each in zip(names, state, strict=True)}
            model.load_state_dict(aliases, strict=False, assign=True)  # A subclass may hold more.
        found = _rebuilt[key] = model, names
        for each in state:
            weakref.finalize(each, _rebuilt.pop, key, None)
    for part in found[0].modules():
        if isinstance(part, Model):
            part._follow_buffers()
    return found


@torch.library.custom_op("tabdet::raw_scores", mutates_args=())
def _raw_scores(X: Tensor, state: list[Tensor], description: str, n_outputs: int) -> Tensor:
    with torch.no_grad():
        return _model(description, state)[0]._raw_scores(X).contiguous()


@_raw_scores.register_fake
def _shape_of_scores(X: Tensor, state: list[Tensor], description: str, n_outputs: int) -> Tensor:
    return X.new_empty(X.shape[0], n_outputs, dtype=torch.float64)


@torch.library.custom_op("tabdet::gradients", mutates_args=())
def _gradients(
    upstream: Tensor, X: Tensor, state: list[Tensor], description: str, wanted: list[int]
) -> list[Tensor]:
    """Of the `wanted` ones among X and the state, from a second forward pass."""
    model, names = _model(description, state)
    own = dict(model.named_parameters(remove_duplicate=False))
    with recording_gradients():
        given = [X.detach(), *map(own.get, names, map(Tensor.detach, state))]
        inputs, scores = [given[at].requires_grad_() for at in wanted], model._raw_scores(given[0])
        if not scores.requires_grad:  # hard trees
            return [each.new_zeros(each.shape) for each in inputs]
        found = torch.autograd.grad(scores, inputs, upstream, materialize_grads=True)
    return [each.clone(memory_format=torch.contiguous_format) for each in found]


@_gradients.register_fake
def _shapes_of_gradients(
    upstream: Tensor, X: Tensor, state: list[Tensor], description: str, wanted: list[int]
) -> list[Tensor]:
    inputs = [X, *state]
    return [inputs[at].new_empty(inputs[at].shape) for at in wanted]


def _keep_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    X, state, ctx.description, _ = inputs
    ctx.wanted = [at for at, each in enumerate([X, *state]) if each.requires_grad]
    ctx.save_for_backward(X, *state)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
    X, *state = ctx.saved_tensors
    found = _gradients(upstream, X, state, ctx.description, ctx.wanted)
    by_input = dict(zip(ctx.wanted, found, strict=True))
    return by_input.get(0), [by_input.get(1 + at) for at in range(len(state))], None, None


_raw_scores.register_autograd(_backward, setup_context=_keep_inputs)
