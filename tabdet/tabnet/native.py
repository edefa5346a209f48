"""The same network on stock float32 operations and autograd.

It shares the layout of the weights and the coding of inputs with the exact network, and nothing
else, so it is also the check that the exact network computes the right thing.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from tabdet.exact.transfers import sent
from tabdet.tabnet import reference
from tabdet.tabnet.formulas import kept
from tabdet.tabnet.passes import Batch
from tabdet.tabnet.program import GATE, N_PIECES, SELECT, Program


def run(program: Program, batch: Batch, weights: list[Tensor], device: torch.device) -> Tensor:
    """(results, members, rows), as from a `Pass`. Only float32 values go to the device."""
    own = torch.stack(weights).float()
    blocks = _Members(program, own.to(device), batch)(batch.X.expand(len(own), -1, -1))
    results = torch.cat([blocks[first][..., :n].permute(2, 0, 1) for first, n in batch.blocks])
    return results.to(batch.X.device).double()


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


class _Members:
    """Values are (members, rows, slots)."""

    def __init__(self, program: Program, weights: Tensor, batch: Batch) -> None:
        self.program, self.batch, self.device = program, batch, weights.device
        layers = program.layers
        sizes = [n for at in layers.values() for n in (at.bias - at.start, at.stop - at.bias)]
        parts = weights.split(sizes, 1)
        self.matrices = {  # (members * groups, size, width)
            name: parts[2 * at.number].reshape(-1, *at.shape[1:]) for name, at in layers.items()
        }
        self.biases = {name: parts[2 * at.number + 1] for name, at in layers.items()}
        self.gate_slots = iter([op.target for op in program.ops if op.kind == GATE])

    def __call__(self, X: Tensor) -> dict[int, Tensor]:
        """Blocks of results, by their first slot."""
        program, design, size = self.program, self.program.design, self.program.mask_size
        embedded = self._embed(X)
        normalise = entmax if design.mask_type == "entmax" else sparsemax
        hidden = self._transform(embedded, "start", design.n_independent * (not design.n_shared))
        prior, blocks = embedded.new_ones(*X.shape[:2], size), {}
        for step in range(design.n_steps):
            scores = self._linear(f"step{step}.attention", hidden[..., design.n_d :])
            mask = normalise((scores * prior * (3 / size**0.5)).flatten(0, 1)).view_as(prior)
            prior = prior * (design.gamma - mask)
            selected = embedded * self._widened(mask * size)
            hidden = self._transform(selected, f"step{step}", design.n_independent)
            blocks[program.masks[step]] = mask
            blocks[program.decisions[step]] = hidden[..., : design.n_d]
        decision = torch.stack([blocks[slot].relu() for slot in program.decisions]).sum(0)
        masks = torch.stack([blocks[slot] for slot in program.masks])
        standardising = self.batch.constants[:, None, program.standardising :]
        center, scale = self._float32(standardising).chunk(2, 2)
        representation = (decision - center) * scale
        return blocks | {
            program.entropy: -(masks * (masks + 1e-10).log()).sum(3, keepdim=True).mean(0),
            program.representation: representation,
            program.outputs: self._linear("head", representation),
        }

    def _embed(self, X: Tensor) -> Tensor:
        program, constants, parts = self.program, self.batch.constants, []
        if program.numbers:
            size = 2 + N_PIECES if "numbers" in self.matrices else 1
            numbers = X.mT[:, sent(torch.tensor(program.numbers, device="cpu"), X.device)]
            code = self._float32(reference.encode_numbers(numbers, constants, size)).flatten(0, 1)
            if size > 1:
                bias = self.biases["numbers"].reshape(len(code), -1, 1)
                code = torch.baddbmm(bias, self.matrices["numbers"], code)
            parts.append(code.unflatten(0, (len(X), -1)).flatten(1, 2).mT)
        for column, start in program.level_ranks.items():
            ranks = constants[:, start : start + program.n_levels[column]]
            rows = reference.table_rows(X[:, None, :, column], ranks)[:, 0].to(self.device)
            tables = self.matrices[f"category{column}"]
            first = torch.arange(len(X), device=self.device)[:, None] * tables.shape[1]
            parts.append(functional.embedding(first + rows, tables.flatten(0, 1)))
        return torch.cat(parts, 2)

    def _widened(self, mask: Tensor) -> Tensor:
        """Its entry for each value of the embedding. An index would have a scatter as gradient."""
        program, parts = self.program, []
        for op in program.ops:
            first = op.other - program.masks[0]
            if op.kind == SELECT and first < program.mask_size:  # All steps select alike.
                run = mask[..., first : first + op.groups, None]
                parts.append(run.expand(-1, -1, -1, op.size).flatten(2))
        return torch.cat(parts, 2)

    def _transform(self, x: Tensor, owner: str, n_own: int) -> Tensor:
        noise, dropout = self.batch.noise, self.batch.dropout
        names = [f"shared{depth}" for depth in range(self.program.design.n_shared)]
        names += [f"{owner}.own{depth}" for depth in range(n_own)]
        for depth, name in enumerate(names):
            gated = functional.glu(self._linear(name, x))
            slots = next(self.gate_slots) + torch.arange(gated.shape[2], device=noise.device)
            if dropout.threshold:
                gated = gated * self._float32(kept(noise[..., None], slots, dropout))
            x = (x + gated) * 0.5**0.5 if depth else gated
        return x

    def _float32(self, x: Tensor) -> Tensor:
        return x.float().to(self.device)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return torch.baddbmm(self.biases[name][:, None], x, self.matrices[name].mT)
