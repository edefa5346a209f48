"""Growing trees as tensors and plain values, which a checkpoint can hold without pickled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tabdet.trees.growth import N_BINS, NODE, Growth, Tree


def pack(trees: Sequence[Tree]) -> dict[str, Any]:
    nodes = np.frombuffer(b"".join(tree.nodes.data for tree in trees), np.uint8)
    sides = np.concatenate([np.empty((0, N_BINS), bool), *(tree.goes_right for tree in trees)])
    return {
        "nodes": torch.from_numpy(nodes.copy()),
        "sides": torch.from_numpy(np.packbits(sides, 1)),
        "sizes": [(len(tree.nodes), len(tree.goes_right)) for tree in trees],
        "growth": [tuple(tree.growth) for tree in trees],
    }


def unpack(state: dict[str, Any]) -> list[Tree]:
    nodes = np.frombuffer(state["nodes"].numpy().tobytes(), NODE)
    sides, trees = np.unpackbits(state["sides"].numpy(), 1).view(bool), []
    for (n_nodes, n_sides), growth in zip(state["sizes"], state["growth"], strict=True):
        trees.append(Tree(nodes[:n_nodes], sides[:n_sides], Growth(*growth)))
        nodes, sides = nodes[n_nodes:], sides[n_sides:]
    return trees
