"""What the words and n-grams of a text say about the target."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.derived import bag_kernels, statistics
from tabdet.derived.base import TextDerivation
from tabdet.derived.statistics import N_BUCKETS, Terms
from tabdet.derived.tokens import N_SLOTS, Bags, Tokens
from tabdet.exact import sums
from tabdet.exact.elementary import inverse_sqrt
from tabdet.objectives.problem import Data
from tabdet.parallel import workers

WORDS, GRAMS = range(2)
MOST_OUTPUTS = 100
_MOST_OUTPUTS_WITH_EXTREMES = 3
_PRIOR_ROWS = 6.0
_FEWEST_ROWS = 2  # A token of a single row would tell a file's reader about that row.
_VALUE_BITS = 24  # Values fit float32, and a text's sum of them is exact.


class TextStatistics(TextDerivation):
    """For each output, the sum of a text's token values over the root of their number. For
    prose and few outputs, also the greatest and the least of them, as one word can decide."""

    kind = "text_statistics"
    uses_targets = True

    def __init__(
        self, column: int = 0, bags: int = WORDS, n_outputs: int = 1, is_prose: bool = False
    ) -> None:
        super().__init__([column])
        self.bags: Tensor = nn.Buffer(torch.tensor(bags))
        has_extremes = is_prose and n_outputs <= _MOST_OUTPUTS_WITH_EXTREMES
        self.n_summaries: Tensor = nn.Buffer(torch.tensor(3 if has_extremes else 1))
        self.vocabulary: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int32))  # slots
        self.values: Tensor = nn.Buffer(torch.empty(0, n_outputs, dtype=torch.float32))

    @property
    def width(self) -> int:
        return self.values.shape[1] * int(self.n_summaries)

    def read(self, tokens: Tokens) -> Tensor:
        places = bag_kernels.places_for(self._bags_of(tokens), self.vocabulary.numpy())
        values = torch.cat([self.values, self.values.new_zeros(1, self.values.shape[1])])
        everyone = np.zeros(len(tokens.text_of_row), np.int64)
        return self._summaries(tokens, places, everyone, values[None])

    def learn(self, tokens: Tokens, terms: Terms, data: Data) -> list[Tensor]:
        """Returns the training table's columns as each of `distinct_trains` must see them.

        The model keeps its members' mean values, which are on the scale that each has met. Tokens
        that it knew before and that these rows lack keep their values.
        """
        bags, outputs = self._bags_of(tokens), range(self.values.shape[1])
        vocabulary = vocabulary_of(bags, tokens.text_of_row)
        places, seen, kept = bag_kernels.places_of(vocabulary), [], []
        for bucket in map(Tensor.numpy, statistics.training_buckets(data)):
            groups = bucket % (N_BUCKETS + 1)  # -1 becomes the last: the values of all buckets
            columns, whole = [], []
            for output in outputs:
                values = token_values(bags, places, tokens.text_of_row, bucket, terms, output)
                columns.append(self._summaries(tokens, places, groups, values))
                whole.append(values[-1, :-1].double())
            seen.append(torch.cat(columns, 1))
            kept.append(torch.cat(whole, 1))
        mean = sums.mean_in_order(statistics.of_final_members(kept, data))
        slots, mean = statistics.updated(
            (self.vocabulary, self.values.double()), (torch.from_numpy(vocabulary), mean)
        )
        is_used = (mean != 0).any(1)
        self.vocabulary, self.values = slots[is_used], _on_grid(mean[is_used], 0)
        return seen

    def from_totals(self, totals: Tensor, n_tokens: Tensor) -> Tensor:
        """`totals` (rows, outputs, 3) are the sum, greatest and least of the tokens' values."""
        scaled = totals[:, :, :1] * inverse_sqrt(n_tokens.double() + 1.0)[:, None, None]
        return torch.cat([scaled, totals[:, :, 1 : int(self.n_summaries)]], 2).flatten(1) + 0.0

    def _bags_of(self, tokens: Tokens) -> Bags:
        return tokens.grams if self.bags == GRAMS else tokens.words

    def _summaries(
        self, tokens: Tokens, places: np.ndarray, groups: np.ndarray, values: Tensor
    ) -> Tensor:
        bags, texts = self._bags_of(tokens), tokens.text_of_row
        totals = torch.from_numpy(bag_kernels.by_row(bags, places, texts, groups, values.numpy()))
        result = self.from_totals(totals, torch.from_numpy(np.diff(bags.starts)[texts]))
        result[torch.from_numpy(tokens.is_missing)] = torch.nan
        return result


def vocabulary_of(bags: Bags, texts: np.ndarray) -> np.ndarray:
    """The slots of tokens that enough rows have."""
    places, ones = bag_kernels.places_of(np.arange(N_SLOTS)), np.ones((len(texts), 1))
    own = bag_kernels.by_token(bags, places, texts, np.zeros_like(texts), ones)[0, :-1, 0]
    counts = workers.total(torch.from_numpy(own)).numpy()
    return np.flatnonzero(counts >= _FEWEST_ROWS).astype(np.int32)


def token_values(
    bags: Bags, places: np.ndarray, texts: np.ndarray, bucket: np.ndarray, terms: Terms, output: int
) -> Tensor:
    """(buckets + 1, vocabulary + 1, 1): without each bucket, and then from all."""
    own = np.column_stack([terms.by_row[:, :, output].numpy(), np.ones(len(texts))])
    share = bag_kernels.by_token(bags, places, texts, bucket, own, N_BUCKETS + 1)
    totals = workers.total(torch.from_numpy(share))
    gradient, hessian, count = torch.sub(totals.sum(0), totals, out=totals).unbind(2)
    values = (0.0 - gradient) / (hessian + terms.hessian[output] * _PRIOR_ROWS)
    values = torch.where(count >= _FEWEST_ROWS, values, 0.0)
    values[:, -1] = 0.0
    return _on_grid(values, 1)[..., None]


def _on_grid(values: Tensor, dim: int) -> Tensor:
    return (sums.on_grid(values, dim, _VALUE_BITS) if values.numel() else values).float()
