"""Fitted trees as a flat table of nodes, and prediction from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.compiling import Model
from tabdet.derived.columns import Derived
from tabdet.exact import sums
from tabdet.exact.compiler import use_kernels
from tabdet.exact.scatters import add_at
from tabdet.internals import buffers_of
from tabdet.parallel import threads
from tabdet.resizable import ResizableModule
from tabdet.table import matrix
from tabdet.table.matrix import Values
from tabdet.trees import used_bins
from tabdet.trees.binning import Binner
from tabdet.trees.growth_rules import N_BINS, Growth, Tree, leaf_value, states_of
from tabdet.trees.predict_kernels import Nodes, Scratch, add_leaf_values

_PLAIN_NODE_BUFFERS = "missing_right", "threshold", "value", "gain"
_STEPS_PER_THREAD = 2**16
_CELLS_PER_CHUNK = 2**22


class Forest(Model, ResizableModule):
    """Boosted trees as a `torch.nn.Module`. It is the `module_` of a boosted estimator.

    Calling it maps encoded rows of shape (n_rows, n_columns) to raw scores of shape (n_rows,
    n_outputs). In encoded rows, a category is the index of its level and a missing value is NaN.
    The scores are float64: predictions or their logarithms for a regressor, log odds for two
    classes, and logits for more.

    A new `Forest()` is empty until `load_state_dict` fills it.

    Parameters
    ----------
    link : {"identity", "log"}, default="identity"
        "log" says that the raw scores are the logarithms of predictions.

    Examples
    --------
    >>> import tabdet, torch
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fitted = tabdet.BoostRegressor(n_members=1).fit(X, y).module_
    >>> forest = tabdet.nn.Forest(**fitted.structure)
    >>> forest.load_state_dict(fitted.state_dict())
    <All keys matched successfully>
    >>> forest(torch.tensor(X)).shape
    torch.Size([442, 1])
    """

    _takes_sparse = True

    def __init__(self, link: str = "identity") -> None:
        super().__init__()
        self.link = link
        self.derived, self.binner = Derived(), Binner()
        # (outputs,): a prediction is center + unit * (start + the members' mean sum of leaves).
        self.start = _buffer(torch.float64)
        self.center = _buffer(torch.float64)
        self.unit = _buffer(torch.float64)
        # (trees,): round by round, and within a round by member and then output.
        self.root = _buffer(torch.int32)
        self.member = _buffer(torch.int32)
        self.output = _buffer(torch.int32)
        # (nodes,): a leaf is its own left child, and sends every row there. A row goes right if
        # (bin - missing_right) % 256 > threshold, or if its bin is in the node's category set.
        self.left = _buffer(torch.int32)
        self.feature = _buffer(torch.int32)
        self.missing_right = _buffer(torch.uint8)
        self.threshold = _buffer(torch.uint8)
        self.category_set = _buffer(torch.int32)  # a row of `category_sets`
        self.value = _buffer(torch.float64)
        self.gain = _buffer(torch.float32)
        self.count = _buffer(torch.int32)  # sampled training rows; int64 from 2**31 on
        # (sets, N_BINS / 8): bit masks of bins. Set 0 is empty.
        self.category_sets: Tensor = nn.Buffer(torch.zeros(1, N_BINS // 8, dtype=torch.uint8))

    @property
    def structure(self) -> dict[str, Any]:
        """dict: The constructor's arguments, with which `load_state_dict` restores this forest."""
        return {"link": self.link}

    @property
    def n_members(self) -> int:
        """int: The number of members, whose scores are averaged."""
        member = self.member
        return int(member.max()) + 1 if member.numel() else 1

    @property
    def n_rounds(self) -> list[int]:
        """list of int: The boosting rounds of each member."""
        return [n_trees // len(self.start) for n_trees in torch.bincount(self.member).tolist()]

    def extra_repr(self) -> str:
        return f"members={self.n_members}, trees={len(self.root)}, nodes={len(self.left)}"

    def _raw_scores(self, X: Values) -> Tensor:
        self._check_precision()
        X, binner = self.derived(X), self.binner
        binner.features.check(X)
        if not (used_bins.pays(binner, len(self.left), len(X)) and use_kernels(self.left.device)):
            return self._combine(self._leaf_sums(binner(X), self.n_members))
        binner, nodes = used_bins.coarsened(binner, self._nodes())
        parts = []
        for rows in matrix.spans(len(X), len(binner.edges) // matrix.BINS_IN_A_FLOAT):
            bins = binner(X[rows])
            totals = np.zeros((self.n_members, len(self.start), bins.shape[1]))
            self._add_by_kernel(bins, None, totals, nodes)
            parts.append(self._combine(torch.from_numpy(totals)))
        return torch.cat(parts) if parts[1:] else parts[0]

    def stages(self, X: Values) -> Iterator[Tensor]:
        """Compute the raw scores after each round. A member that stopped stays as it ended.

        Parameters
        ----------
        X : Tensor of shape (n_rows, n_columns)
            Encoded rows.

        Yields
        ------
        Tensor of shape (n_rows, n_outputs)
            The raw scores, once for each round.
        """
        bins, n_members, n_outputs = self._bins(X), self.n_members, len(self.start)
        by_member = [(self.member == m).nonzero().view(-1, n_outputs) for m in range(n_members)]
        members = self.value.new_zeros(n_members, n_outputs, len(X))
        for stage in range(max(map(len, by_member))):
            trees = torch.cat([own[stage] for own in by_member if stage < len(own)])
            members += self._leaf_sums(bins, n_members, trees)
            yield self._combine(members)

    def feature_gains(self) -> Tensor:
        """Add up the gain of all splits on each feature, which is a column or made from columns.

        Returns
        -------
        Tensor of shape (n_features,)
            The gains. They are rounded so that any sum of them is exact.
        """
        gains = self.gain.new_zeros(len(self.binner.edges), dtype=torch.float64)
        if len(self.gain):
            exact = sums.on_grid(self.gain.double(), 0, sums.sum_bits(2 * len(self.gain)))
            gains.index_add_(0, self.feature, exact)
        return gains

    def column_importances(self) -> Tensor:
        """Compute each column's share of the gain of all splits.

        Returns
        -------
        Tensor of shape (n_columns,)
            The shares, or zeros if there is no split. The columns that a feature is made from share
            its gain.
        """
        sources, gains = self._sources(), self.feature_gains()
        shares = gains.new_zeros(int(self.derived.n_columns or self.binner.features.n_columns))
        for size in sorted(set(map(len, sources))):  # Each size's sum is exact.
            own = [feature for feature, columns in enumerate(sources) if len(columns) == size]
            columns = torch.tensor([sources[feature] for feature in own], device=gains.device)
            totals = torch.zeros_like(shares)
            totals.index_add_(0, columns.flatten(), gains[own].repeat_interleave(size))
            shares += totals * (2 / size)
        return shares / (gains.sum() * 2).clamp(min=1e-300)

    def _sources(self) -> list[tuple[int, ...]]:
        """For each feature, the columns of X that it is made from."""
        features = self.binner.features
        return features.made_from(self.derived.sources(int(features.n_columns)))

    def _bins(self, X: Values) -> Tensor:
        return self.binner(self.derived(X))

    def _check_precision(self) -> None:
        if self.value.dtype != torch.float64:
            raise TypeError(f"A Forest must stay float64, but was cast to {self.value.dtype}.")

    def _trees_of_nodes(self) -> Tensor:
        return torch.repeat_interleave(self._tree_sizes())

    def _tree_sizes(self) -> Tensor:
        return torch.diff(self.root.long(), append=torch.tensor([len(self.left)]))

    def _combine(self, members: Tensor) -> Tensor:
        mean = sums.mean_in_order(members.unbind()).T
        return (self.center + self.unit * (mean + self.start)).contiguous()

    def _nodes(self) -> Nodes:
        buffers = buffers_of(self)
        return Nodes._make([buffers[name].numpy() for name in Nodes._fields])

    def _leaf_sums(self, bins: Tensor, n_members: int, trees: Tensor | None = None) -> Tensor:
        """(members, outputs, rows). Leaf values share a grid, so these sums are exact."""
        n_outputs, n_rows = len(self.start), bins.shape[1]
        if use_kernels(bins.device):
            totals = np.zeros((n_members, n_outputs, n_rows))
            self._add_by_kernel(bins, trees, totals)
            return torch.from_numpy(totals)
        trees = torch.arange(len(self.root), device=bins.device) if trees is None else trees
        out = self.value.new_zeros(n_members * n_outputs, n_rows)
        target = self.member[trees] * n_outputs + self.output[trees]
        step = max(1, _CELLS_PER_CHUNK // max(1, len(trees)))
        for part, chunk in zip(out.split(step, 1), bins.split(step, 1), strict=True):
            add_at(part, target, self.value[self._leaves(chunk, trees)])
        return out.view(n_members, n_outputs, n_rows)

    def _add_in_turn(self, bins: Tensor, trees: Tensor, raw: Tensor) -> None:
        """Add trees to `raw` (members, outputs, rows) one by one, rounding as training does."""
        if use_kernels(bins.device):
            self._add_by_kernel(bins, trees, raw.numpy())
            return
        for some in trees.split(max(1, _CELLS_PER_CHUNK // max(1, bins.shape[1]))):
            places = zip(self.member[some].tolist(), self.output[some].tolist(), strict=True)
            for place, values in zip(places, self.value[self._leaves(bins, some)], strict=True):
                raw[place] += values

    def _add_by_kernel(
        self, bins: Tensor, trees: Tensor | None, totals: np.ndarray, nodes: Nodes | None = None
    ) -> None:
        nodes = self._nodes() if nodes is None else nodes
        chosen = np.arange(len(nodes.root)) if trees is None else trees.numpy()
        arrays = bins.numpy(), nodes, chosen, totals

        def run(start: int, stop: int) -> None:
            add_leaf_values(*arrays, Scratch.new(), start, stop)

        in_threads(run, bins.shape[1], len(chosen))

    def _leaves(self, bins: Tensor, trees: Tensor) -> Tensor:
        """(trees, rows): the leaf that each row reaches."""
        rows = torch.arange(bins.shape[1], device=bins.device)
        node = self.root[trees, None].expand(-1, len(rows))
        while not torch.equal(self.left[node], node):
            cell = bins[self.feature[node], rows].int()
            in_set = (self.category_sets[self.category_set[node], cell >> 3] >> (cell & 7)) & 1
            beyond = ((cell - self.missing_right[node]) & 255) > self.threshold[node]
            node = self.left[node] + (in_set | beyond)
        return node

    def _append(self, rounds: Sequence[tuple[int, Sequence[Tree]]]) -> None:
        """Add rounds, each a member and its tree for every output. For a forest on the CPU."""
        trees = [tree for _, own in rounds for tree in own]
        if not trees:
            return
        sizes = [len(tree.nodes) for tree in trees]
        nodes = np.frombuffer(b"".join(tree.nodes.data for tree in trees), trees[0].nodes.dtype)
        roots = len(self.left) + np.cumsum([0, *sizes[:-1]])
        terms = zip(*(tree.growth for tree in trees), strict=True)
        growth = Growth._make(torch.from_numpy(np.repeat(term, sizes)) for term in terms)
        splits, features = nodes["left"] != 0, self.binner.features
        members = np.repeat([member for member, _ in rounds], len(self.start))
        used = np.stack([features.used_by([member]) for member in range(members.max() + 1)])
        feature = used[np.repeat(members, sizes), nodes["column"] * splits] * splits
        by_category = splits & features.is_category.numpy()[feature]
        by_number = splits & ~by_category
        itself = len(self.left) + np.arange(len(nodes))
        gain_unit = growth.hessian_scale / growth.gradient_scale / growth.gradient_scale
        additions = {
            "root": roots,
            "member": members,
            "output": np.arange(len(trees)) % len(self.start),
            "left": np.where(splits, np.repeat(roots, sizes) + nodes["left"], itself),
            "feature": feature,
            "missing_right": nodes["missing_right"] * by_number,
            "threshold": np.where(by_number, nodes["threshold"] - nodes["missing_right"], 255),
            "category_set": (len(self.category_sets) - 1 + by_category.cumsum()) * by_category,
            "category_sets": np.concatenate([tree.right_sets for tree in trees]),
            "value": np.where(splits, 0.0, leaf_value(*states_of(nodes), growth).numpy()),
            "gain": nodes["gain"] * splits * np.asarray(gain_unit),
            "count": nodes["count"].copy(),
        }
        if nodes["count"].max() >= 2**31:
            self.count = self.count.long()
        self._extend(**{name: torch.from_numpy(addition) for name, addition in additions.items()})

    def _round_leaves(self) -> None:
        """Round leaves to the finest grid on which a member's sum is exact in any order.

        One bit is left spare for soft forests. Most forests' leaves are on this grid already.
        """
        bits = sums.sum_bits(2 * int(torch.bincount(self.member).max()))
        self.value = sums.on_grid(self.value, 0, bits)

    def _of_members(self, members: Sequence[int]) -> Forest:
        """A forest of these members alone, in which one may come several times. On the CPU."""
        result, features, n_outputs = Forest(self.link), self.binner.features, len(self.start)
        kept, n_numbers = features.used_by(members), len(features.numbers)
        lookups = map(features.lookup, kept[n_numbers : len(kept) - len(features.pairs)].tolist())
        result.binner = Binner(features.with_lookups(list(lookups)))
        result.binner.edges = self.binner.edges[kept]
        own_trees = [(self.member == m).nonzero()[:, 0].tolist() for m in members]
        order = sorted(
            (i // n_outputs, new, tree)
            for new, own in enumerate(own_trees)
            for i, tree in enumerate(own)
        )
        _, member, trees = torch.tensor(order).T
        sizes = self._tree_sizes()[trees]
        root = sizes.cumsum(0) - sizes
        moves = (root - self.root[trees]).repeat_interleave(sizes)
        nodes = torch.arange(len(moves)) - moves
        renumbered = torch.zeros(len(members), len(self.binner.edges), dtype=torch.int64)
        for new, old in enumerate(members):
            renumbered[new, features.used_by([old])] = result.binner.features.used_by([new])
        sets = self.category_set[nodes]
        result._extend(
            **{name: getattr(self, name) for name in ("start", "center", "unit")},
            root=root,
            member=member,
            output=self.output[trees],
            left=self.left[nodes] + moves,
            feature=renumbered[member.repeat_interleave(sizes), self.feature[nodes]],
            category_set=(sets > 0).cumsum(0) * (sets > 0),
            category_sets=self.category_sets[sets[sets > 0]],
            **{name: getattr(self, name)[nodes] for name in _PLAIN_NODE_BUFFERS},
        )
        result.count = self.count[nodes]
        return result

    def _extend(self, **additions: Tensor) -> None:
        for name, addition in additions.items():
            buffer = getattr(self, name)
            setattr(self, name, torch.cat([buffer, addition.to(buffer.dtype)]))


def in_threads(run: Callable[[int, int], None], n_rows: int, n_trees: int) -> None:
    """Share out the rows that walk these trees, so that each thread has enough to do."""
    threads.over_ranges(run, n_rows, max(64, _STEPS_PER_THREAD // max(1, n_trees)))


def _buffer(dtype: torch.dtype) -> Tensor:
    return nn.Buffer(torch.empty(0, dtype=dtype))
