"""Where a pretrained encoder's weights lie in a network that has more columns.

Fine-tuning adds the statistics of text columns, which need labels. They are numbers that share the
mask entries of their text, so only the embedding and the layers that read it grow.
"""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.tabnet.program import COLUMN_CONSTANTS, Program


def places(encoder: Program, network: Program, added: range) -> tuple[Tensor, Tensor]:
    """For the encoder's weights without the head, and for its constants: their positions in the
    network's. `added` are the columns that the encoder lacks."""
    is_old = torch.tensor([column not in added for column in network.numbers], dtype=torch.bool)

    def old(size: int, each: int) -> Tensor:
        """A mask for `size` values, of which the first are `each` for every number."""
        rest = is_old.new_ones(size - each * len(is_old))
        return torch.cat([is_old.repeat_interleave(each), rest])

    masks = []
    for name, layer in network.layers.items():
        (groups, size, width), n_biases = layer.shape, layer.stop - layer.bias
        if name == "head":
            break
        if name == "numbers":
            masks += [old(groups * each, each) for each in (size * width, size)]
        elif width != encoder.layers[name].shape[2]:
            masks += [old(width, network.number_width).repeat(size), is_old.new_ones(n_biases)]
        else:
            masks.append(is_old.new_ones(layer.stop - layer.start))
    constants = old(network.n_constants, COLUMN_CONSTANTS)
    return torch.cat(masks).nonzero()[:, 0], constants.nonzero()[:, 0]
