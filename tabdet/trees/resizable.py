"""A module whose buffers take their shapes from the state that is loaded into it."""

from __future__ import annotations

from typing import Any

from torch import nn


class ResizableModule(nn.Module):
    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state:
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *args, **kwargs)
