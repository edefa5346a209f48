"""Growing trees as tensors and plain values, which a checkpoint can hold without pickled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tabdet.trees.growth import N_BINS, NODE, Growth, Tree


def pack(trees: Sequence[Tree]) -> dict[str, Any]:
    nodes = np.frombuffer(b"".join(tree.nodes.data for tree in trees), np.uint8)
    sets = [np.empty((0, N_BINS // 8), np.uint8), *(tree.right_sets for tree in trees)]
    return {
        "nodes": torch.from_numpy(nodes.copy()),
        "sets": torch.from_numpy(np.concatenate(sets)),
        "sizes": [(len(tree.nodes), len(tree.right_sets)) for tree in trees],
        "growth": [tuple(tree.growth) for tree in trees],
    }


def unpack(state: dict[str, Any]) -> list[Tree]:
    nodes = np.frombuffer(state["nodes"].numpy().tobytes(), NODE)
    sets, trees = state["sets"].numpy(), []
    for (n_nodes, n_sets), growth in zip(state["sizes"], state["growth"], strict=True):
        trees.append(Tree(nodes[:n_nodes], sets[:n_sets], Growth(*growth)))
        nodes, sets = nodes[n_nodes:], sets[n_sets:]
    return trees
