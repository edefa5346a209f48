"""The same network on stock float32 operations and autograd.

It shares the layout of the weights and the coding of inputs with the exact network, and nothing
else, so it is also the check that the exact network computes the right thing.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from tabdet.tabnet import reference
from tabdet.tabnet.formulas import Dropout, kept
from tabdet.tabnet.passes import Batch
from tabdet.tabnet.program import GATE, N_PIECES, Program


def run(program: Program, batch: Batch, weights: list[Tensor], device: torch.device) -> Tensor:
    """(results, members, rows), as from a `Pass`. Only float32 values go to the device."""
    results = []
    for member, own in enumerate(weights):
        X, noise = batch.X[member % len(batch.X)], batch.noise[member % len(batch.noise)]
        own, constants = own.float().to(device), batch.constants[member]
        blocks = _Member(program, own, constants, noise, batch.dropout)(X)
        slots = [start + i for start, block in blocks.items() for i in range(block.shape[1])]
        position = {slot: i for i, slot in enumerate(slots)}
        wanted = [position[slot] for slot in batch.slots.tolist()]
        results.append(torch.cat(list(blocks.values()), 1).T[wanted])
    return torch.stack(results, 1).to(batch.X.device).double()


def sparsemax(scores: Tensor) -> Tensor:
    ordered = scores.detach().sort(1, descending=True).values
    count = torch.arange(1, scores.shape[1] + 1, device=scores.device)
    size = (ordered * count > ordered.cumsum(1) - 1).sum(1, keepdim=True)
    inside = scores >= ordered.gather(1, size - 1)
    threshold = ((scores * inside).sum(1, keepdim=True) - 1) / inside.sum(1, keepdim=True)
    return (scores - threshold).relu()


def entmax(scores: Tensor) -> Tensor:
    """With alpha 1.5. Given its support, the threshold is the root of a quadratic."""
    scores = (scores - scores.detach().amax(1, keepdim=True)) / 2
    ordered = scores.detach().sort(1, descending=True).values
    count = torch.arange(1, scores.shape[1] + 1, device=scores.device)
    # The mask's total if the threshold stood at each score in turn.
    totals = ordered.square().cumsum(1) - 2 * ordered * ordered.cumsum(1) + count * ordered.square()
    inside = scores >= ordered.gather(1, (totals < 1).sum(1, keepdim=True) - 1)
    size = inside.sum(1, keepdim=True)
    mean = (scores * inside).sum(1, keepdim=True) / size
    spread = ((scores - mean) * inside).square().sum(1, keepdim=True)
    return (scores - mean + ((1 - spread) / size).sqrt()).relu().square()


class _Member:
    def __init__(
        self, program: Program, weights: Tensor, constants: Tensor, noise: Tensor, dropout: Dropout
    ) -> None:
        self.program, self.constants, self.noise, self.dropout = program, constants, noise, dropout
        layers, self.device = program.layers, weights.device
        sizes = [n for at in layers.values() for n in (at.bias - at.start, at.stop - at.bias)]
        parts = weights.split(sizes)
        self.matrices = {name: parts[2 * at.number].view(at.shape) for name, at in layers.items()}
        self.biases = {name: parts[2 * at.number + 1] for name, at in layers.items()}
        self.gate_slots = iter([op.target for op in program.ops if op.kind == GATE])

    def __call__(self, X: Tensor) -> dict[int, Tensor]:
        """Blocks (rows, slots) of results, by their first slot."""
        program, design, size = self.program, self.program.design, self.program.mask_size
        embedded = self._embed(X)
        widths = [program.number_width] * len(program.numbers)
        widths += [program.category_width] * len(program.categories)
        entries = torch.tensor(program.mask_entries)[program.columns]
        entry_of = entries.repeat_interleave(torch.tensor(widths)).to(self.device)
        normalise = entmax if design.mask_type == "entmax" else sparsemax
        hidden = self._transform(embedded, "start", design.n_independent * (not design.n_shared))
        prior, blocks = embedded.new_ones(len(X), size), {}
        for step in range(design.n_steps):
            scores = self._linear(f"step{step}.attention", hidden[:, design.n_d :])
            mask = normalise(scores * prior * (3 / size**0.5))
            prior = prior * (design.gamma - mask)
            selected = embedded * (mask * size).index_select(1, entry_of)
            hidden = self._transform(selected, f"step{step}", design.n_independent)
            blocks[program.masks[step]] = mask
            blocks[program.decisions[step]] = hidden[:, : design.n_d]
        decision = torch.stack([blocks[slot].relu() for slot in program.decisions]).sum(0)
        masks = torch.stack([blocks[slot] for slot in program.masks])
        center, scale = self._float32(self.constants[program.standardising :]).chunk(2)
        representation = (decision - center) * scale
        return blocks | {
            program.entropy: -(masks * (masks + 1e-10).log()).sum(2, keepdim=True).mean(0),
            program.representation: representation,
            program.outputs: self._linear("head", representation),
        }

    def _embed(self, X: Tensor) -> Tensor:
        program, parts = self.program, []
        if program.numbers:
            size = 2 + N_PIECES if "numbers" in self.matrices else 1
            code = reference.encode_numbers(X.T[program.numbers], self.constants, size)
            code = self._float32(code)
            if size > 1:
                bias = self.biases["numbers"].view(len(code), -1, 1)
                code = torch.baddbmm(bias, self.matrices["numbers"], code)
            parts.append(code.flatten(0, 1).T)
        for column, start in program.level_ranks.items():
            ranks = self.constants[start : start + program.n_levels[column]]
            rows = reference.table_rows(X[:, column], ranks).to(self.device)
            parts.append(functional.embedding(rows, self.matrices[f"category{column}"][0]))
        return torch.cat(parts, 1)

    def _transform(self, x: Tensor, owner: str, n_own: int) -> Tensor:
        names = [f"shared{depth}" for depth in range(self.program.design.n_shared)]
        names += [f"{owner}.own{depth}" for depth in range(n_own)]
        for depth, name in enumerate(names):
            gated = functional.glu(self._linear(name, x))
            slots = next(self.gate_slots) + torch.arange(gated.shape[1], device=self.noise.device)
            if self.dropout.threshold:
                keep = kept(self.noise[:, None], slots, self.dropout)
                gated = gated * self._float32(keep)
            x = (x + gated) * 0.5**0.5 if depth else gated
        return x

    def _float32(self, x: Tensor) -> Tensor:
        return x.float().to(self.device)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.matrices[name][0], self.biases[name])
