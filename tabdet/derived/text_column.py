"""A category column of a fit that may be read as text, and what says whether it should."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.derived import bag_kernels
from tabdet.derived.statistics import N_BUCKETS, Terms
from tabdet.derived.text_statistics import MOST_OUTPUTS, token_values, vocabulary_of
from tabdet.derived.tokens import MOST_CHARACTERS, Tokens, tokenize
from tabdet.exact import sums
from tabdet.exact.elementary import inverse_sqrt
from tabdet.parallel import workers
from tabdet.parallel.row_sums import total_over_rows
from tabdet.table.rows import text_hashes
from tabdet.table.table import Table

# On average. In UTF-8, scripts with fewer characters to a word have more bytes.
_BYTES_OF_PROSE = 48
_LEAST_Z_SCORE = 3.0


class TextColumn:
    def __init__(self, table: Table, column: int) -> None:
        self.texts = table.texts(column)
        self._heads = [text[:MOST_CHARACTERS] for text in self.texts.distinct]
        by_row = np.array([*map(_bytes_of_words, self._heads), -1])[self.texts.codes]
        is_known = (by_row >= 0) & ~table.values[:, column].isnan().numpy()
        counts = by_row >= 0, by_row > 0, by_row.clip(0), is_known
        totals = workers.total(torch.tensor([int(each.sum()) for each in counts])).tolist()
        self.n_rows, n_with_words, n_bytes, self.n_known = totals  # known: the value is a level
        self.has_words = 4 * n_with_words >= self.n_rows > 0
        self.is_prose = self.has_words and n_bytes >= _BYTES_OF_PROSE * self.n_rows
        self._table, self._column, self._tokens = table, column, dict[Table, Tokens]()

    def tokens(self, table: Table | None = None) -> Tokens:
        """Of the training table, or of this column in another."""
        table = self._table if table is None else table
        if table not in self._tokens:
            texts = self.texts if table is self._table else table.texts(self._column)
            self._tokens[table] = tokenize(texts)
        return self._tokens[table]

    def predicts_unseen_texts(self, terms: Terms, trains: Tensor) -> bool:
        """Whether n-grams predict the target of texts that are left out whole, beyond chance."""
        bags, texts = self.tokens().grams, self.texts.codes
        hashes = torch.from_numpy(np.append(text_hashes(self._heads), 0)[texts])
        is_used = trains & torch.from_numpy(~self.tokens().is_missing)
        places = bag_kernels.places_of(vocabulary_of(bags, texts))
        bucket = torch.where(is_used, hashes % N_BUCKETS, -1).numpy()
        products = torch.zeros(int(is_used.sum()), dtype=torch.float64)
        n_rows = max(1, workers.count(len(products)))
        for output in range(min(len(terms.hessian), MOST_OUTPUTS)):
            values = token_values(bags, places, texts, bucket, terms, output).numpy()
            scores = bag_kernels.by_row(bags, places, texts, bucket % (N_BUCKETS + 1), values)
            both = torch.from_numpy(scores[:, 0, 0]), terms.by_row[:, 0, output]
            own = torch.stack(both, 1)[is_used]
            own = own - total_over_rows(own) * (1 / n_rows)
            products -= own[:, 0] * own[:, 1]
        # Rows of one text are not independent, so each text is one term.
        return _z_score(hashes[is_used], products) > _LEAST_Z_SCORE


def _bytes_of_words(text: str) -> int:
    """0 for a code, and -1 for an empty cell, which counts as little as a missing one."""
    if " " in text or not text.isascii():
        return len(text.encode("utf-8", "surrogatepass"))
    return 0 if text else -1


def _z_score(clusters: Tensor, terms: Tensor) -> float:
    n_rows = workers.count(len(terms))
    peak = workers.highest(torch.cat([terms.abs(), terms.new_zeros(1)]))
    terms = sums.snap(terms, sums.rounder(peak, sums.sum_bits(n_rows)))

    def means(rows: Tensor) -> Tensor:
        """Each cluster's mean in one of its rows, and 0 in the others."""
        _, firsts, inverse = np.unique(rows[:, 0].numpy(), return_index=True, return_inverse=True)
        own = rows[:, 1].contiguous().view(torch.float64)
        sizes = torch.from_numpy(np.bincount(inverse)[inverse]).double()
        summed = torch.zeros_like(own).index_add_(0, torch.from_numpy(firsts[inverse]), own)
        return summed / sizes

    rows = torch.stack([clusters, terms.view(torch.int64)], 1)
    by_cluster = workers.among_equal_hashes(clusters, rows, means)
    total, squares = total_over_rows(torch.stack([by_cluster, by_cluster * by_cluster], 1)).tolist()
    # Each pair of texts with a shared token counts twice, once for either text.
    return total * inverse_sqrt(2 * squares + 1e-300)
