"""A text's length and its place among other texts, learnt without labels.

The place is given by the leading singular vectors of the texts' n-grams, weighted by rarity.
"""

from __future__ import annotations

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.derived import bag_kernels
from tabdet.derived.base import TextDerivation
from tabdet.derived.tokens import MOST_CHARACTERS, N_SLOTS, Bags, Tokens, tokenize
from tabdet.exact import rng, sums
from tabdet.exact.elementary import inverse_sqrt, log
from tabdet.parallel import workers
from tabdet.table.rows import text_hashes
from tabdet.table.schema import Texts

_FOR_SHORT_TEXTS, _FOR_PROSE = 16, 6  # components. Prose relies on `TextStatistics`.
_MOST_TOKENS = 4096
_FEWEST_TEXTS = 5  # with a token
_MOST_TEXTS, _MOST_CHARACTERS_IN_ALL = 10_000, 500_000  # of the sample
_N_ITERATIONS = 3
_BITS = 24  # Values fit float32, and sums of them are exact.


class TextComponents(TextDerivation):
    kind = "text_components"

    def __init__(self, column: int = 0) -> None:
        super().__init__([column])
        self.vocabulary: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int32))  # slots
        # (vocabulary + 1, 1 + components): a token's squared weight, then its weighted loadings
        self.values: Tensor = nn.Buffer(torch.zeros(1, 1, dtype=torch.float32))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def read(self, tokens: Tokens) -> Tensor:
        places = bag_kernels.places_for(tokens.grams, self.vocabulary.numpy())
        totals = _by_text(tokens.grams, places, self.values)
        result = self.from_totals(totals, torch.from_numpy(tokens.lengths))
        result[-1] = torch.nan
        return result[torch.from_numpy(tokens.text_of_row)]

    @staticmethod
    def from_totals(totals: Tensor, lengths: Tensor) -> Tensor:
        """`totals` (texts, width) are the sums of `values` over each text's n-grams."""
        places = totals[:, 1:] * _inverse_norms(totals[:, :1]) + 0.0
        return torch.cat([lengths.double()[:, None], places], 1)

    def learn(self, texts: Texts, is_prose: bool) -> Self:
        bags = tokenize(Texts(_sample(texts.distinct), np.empty(0, np.int64))).grams
        counts, n_texts = np.bincount(bags.slots, minlength=N_SLOTS), len(bags.starts) - 2
        common = np.flatnonzero(counts >= _FEWEST_TEXTS)
        vocabulary = np.sort(common[np.argsort(-counts[common], kind="stable")[:_MOST_TOKENS]])
        if not len(vocabulary):
            return self
        weight = log(torch.from_numpy((n_texts + 1.0) / (counts[vocabulary] + 1.0))) + 1.0
        weight, places = weight[:, None], bag_kernels.places_of(vocabulary)
        scale = _inverse_norms(_by_text(bags, places, _table(weight * weight)))
        size = min(
            _FOR_PROSE if is_prose else _FOR_SHORT_TEXTS, len(vocabulary), n_texts // _FEWEST_TEXTS
        )
        draws = rng.uniform(rng.stream(0, "components"), torch.arange(len(vocabulary) * size))
        basis = draws.view(-1, size) - 0.5
        everyone = np.arange(n_texts + 1), np.zeros(n_texts + 1, np.int64)
        for _ in range(_N_ITERATIONS):
            scores = _by_text(bags, places, _table(basis * weight)) * scale
            scores = scores - sums.total(scores, 0) * (1 / len(scores))
            terms = sums.on_grid(scores * scale, 0, _BITS).numpy()
            totals = bag_kernels.by_token(bags, places, *everyone, terms)[0, : len(vocabulary)]
            basis = _orthonormal(torch.from_numpy(totals) * weight)
        self.vocabulary = torch.from_numpy(vocabulary).int()
        self.values = _table(torch.cat([weight, basis], 1) * weight)
        return self


def _sample(texts: list[str]) -> list[str]:
    """The distinct texts with the least hashes, the same on every worker."""
    first = np.argsort(text_hashes(texts), kind="stable")[:_MOST_TEXTS]
    shares = workers.gather([texts[at] for at in first.tolist()])
    candidates = list({text for share in shares for text in share})
    ordered = [candidates[at] for at in np.argsort(text_hashes(candidates))[:_MOST_TEXTS].tolist()]
    sizes = np.cumsum([min(len(text), MOST_CHARACTERS) for text in ordered])
    return ordered[: np.searchsorted(sizes, _MOST_CHARACTERS_IN_ALL)]


def _table(values: Tensor) -> Tensor:
    """On a grid, and with a last row of zeros for tokens outside the vocabulary."""
    return torch.cat([sums.on_grid(values, 0, _BITS), values.new_zeros(1, values.shape[1])]).float()


def _by_text(bags: Bags, places: np.ndarray, values: Tensor) -> Tensor:
    texts = np.arange(len(bags.starts) - 1)
    totals = bag_kernels.by_row(bags, places, texts, np.zeros_like(texts), values[None].numpy())
    return torch.from_numpy(totals[..., 0])


def _inverse_norms(squares: Tensor) -> Tensor:
    return inverse_sqrt(squares + 1e-30) * (squares > 0)


def _orthonormal(basis: Tensor) -> Tensor:
    """By Gram and Schmidt. A column that the earlier ones span becomes 0."""
    floor = sums.total(basis * basis, 0) * 1e-12
    for at in range(basis.shape[1]):
        own, rest = basis[:, at : at + 1], basis[:, at + 1 :]
        squares = sums.total(own * own, 0)
        own *= _inverse_norms(squares * (squares > floor[at]))
        rest -= own * sums.total(own * rest, 0)
    return basis
