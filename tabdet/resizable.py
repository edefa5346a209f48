"""A module whose buffers and parameters take their shapes from the state that is loaded into it."""

from __future__ import annotations

from typing import Any

from torch import nn


class ResizableModule(nn.Module):
    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        for name, parameter in self.named_parameters(recurse=False):
            shape = state_dict.get(prefix + name, parameter).shape
            if shape != parameter.shape:
                parameter.data, parameter.grad = parameter.new_empty(shape), None
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
