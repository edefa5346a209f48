"""A module whose buffers and parameters take their shapes from the state that is loaded into it."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import nn


class ResizableModule(nn.Module):
    # Buffers that may be None. A state then lacks them, as do the files of older formats.
    _optional: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(type(self)._resize)

    def _resize(self, state_dict: Any, prefix: str, *_: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False, remove_duplicate=False)):
            if (state := state_dict.get(prefix + name)) is not None:
                dtype = buffer.dtype if buffer.is_floating_point() else state.dtype
                setattr(self, name, buffer.new_empty(state.shape, dtype=dtype))
        for name in self._optional:
            state = state_dict.get(prefix + name)
            setattr(self, name, None if state is None else torch.empty_like(state))
        for name, parameter in self.named_parameters(recurse=False):
            shape = state_dict.get(prefix + name, parameter).shape
            if shape != parameter.shape:
                parameter.data, parameter.grad = parameter.new_empty(shape), None
