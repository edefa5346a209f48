"""Differentiable trees as an `nn.Module`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tabdet.compiling import Model
from tabdet.derived.columns import Derived
from tabdet.parallel.process_group import ProcessGroup
from tabdet.resizable import ResizableModule
from tabdet.settings import integer, number, require
from tabdet.soft import reference
from tabdet.soft.gates import Gates, opening
from tabdet.soft.layout import Layout, lay_out
from tabdet.soft.passes import Derive, MemberPass, Run
from tabdet.soft.random_trees import random_forest
from tabdet.trees.forest import Forest

_CELLS_PER_CHUNK = 2**22


class SoftForest(Model, ResizableModule):
    """Differentiable trees as a `torch.nn.Module`, to train alone or within your own network.

    Its splits are smooth steps. Calling it maps encoded rows to raw scores as `Forest` does, and
    passes gradients on to its parameters and to the numbers among its inputs.

    Make one with `from_forest` or `from_inputs`. A new `SoftForest()` is empty until
    `load_state_dict` fills it.

    Parameters
    ----------
    link : {"identity", "log"}, default="identity"
        "log" says that the raw scores are the logarithms of predictions.

    Attributes
    ----------
    thresholds : Parameter of shape (n_splits,)
        How far each split has moved from where it began, in the unit of `widths`.
    widths : Parameter of shape (n_splits,)
        The range in which rows go both ways, as a share of the rows at their density near the
        split. At 0 a split is hard, and has no gradient.
    values : Parameter of shape (n_leaves,)
        The value of each leaf.

    Examples
    --------
    >>> import tabdet, torch
    >>> X = torch.linspace(-1, 1, 200).view(100, 2)
    >>> forest = tabdet.nn.SoftForest.from_inputs(X, n_trees=4, depth=2)
    >>> optimizer = torch.optim.Adam(forest.parameters())
    >>> (forest(X)[:, 0] - X[:, 0]).square().mean().backward()
    >>> optimizer.step()
    >>> forest.values.grad.shape
    torch.Size([16])
    """

    _cache: list[Layout] | None = None
    _bytes_seen: Sequence[Tensor] = ()

    def __init__(self, link: str = "identity") -> None:
        super().__init__()
        self._source = Forest(link)
        self.thresholds, self.widths, self.values = (
            nn.Parameter(torch.empty(0, dtype=torch.float64)) for _ in range(3)
        )

    @classmethod
    def from_forest(cls, forest: Forest, gate_width: float = 0.1) -> SoftForest:
        """Make a soft copy of fitted trees.

        Parameters
        ----------
        forest : Forest
            The trees, such as the `module_` of a `BoostRegressor`.
        gate_width : float of at least 0, default=0.1
            The share of rows that a split sends both ways. At 0, the copy gives exactly the scores
            of the trees.

        Returns
        -------
        SoftForest
            The copy, on the device of the trees.
        """
        if not isinstance(forest, Forest) or not len(forest.root):
            raise ValueError(
                f"forest must be a fitted Forest, as is a BoostRegressor's module_, not {forest!r}."
            )
        require("gate_width", gate_width, number("[0, inf)"))
        soft = cls(forest.link)
        source = soft._source = copy.deepcopy(forest).cpu()
        values = torch.cat([source.value[layout.leaves] for layout in soft._layouts])
        n_splits = len(source.left) - len(values)
        soft.thresholds.data, soft.values.data = values.new_zeros(n_splits), values
        soft.widths.data = values.new_full((n_splits,), gate_width)
        return soft.to(forest.value.device)

    @classmethod
    def from_inputs(
        cls,
        X: Tensor,
        n_outputs: int = 1,
        *,
        n_trees: int = 32,
        depth: int = 4,
        gate_width: float = 0.5,
        n_levels: Sequence[int] | None = None,
        random_state: int = 0,
    ) -> SoftForest:
        """Make untrained random trees, whose splits lie among the given rows.

        Parameters
        ----------
        X : Tensor of shape (n_rows, n_columns)
            Typical encoded rows.
        n_outputs : int of at least 1, default=1
            The raw scores for each row.
        n_trees : int of at least 1, default=32
            The trees for each output.
        depth : int from 1 to 16, default=4
            The splits from the root to a leaf.
        gate_width : float of at least 0, default=0.5
            The share of rows that a split sends both ways.
        n_levels : list of int, default=None
            Each column's number of categories, or 0 for a number. None says that all are numbers.
        random_state : int of at least 0, default=0
            The seed of the splits.

        Returns
        -------
        SoftForest
            The trees, on the device of X.
        """
        require("n_outputs", n_outputs, integer(1))
        require("n_trees", n_trees, integer(1))
        require("depth", depth, integer(1, 16))
        require("random_state", random_state, integer(0))
        forest = random_forest(X, n_levels, n_outputs, n_trees, depth, random_state)
        return cls.from_forest(forest, gate_width).to(X.device)

    @property
    def link(self) -> str:
        return self._source.link

    @property
    def derived(self) -> Derived:
        return self._source.derived

    @property
    def center(self) -> Tensor:
        """Tensor of shape (n_outputs,): The buffer that is added last to the raw scores."""
        return self._source.center

    @property
    def unit(self) -> Tensor:
        """Tensor of shape (n_outputs,): The buffer that multiplies the scores before `center`."""
        return self._source.unit

    @property
    def structure(self) -> dict[str, Any]:
        """dict: The constructor's arguments, with which `load_state_dict` restores this forest."""
        return self._source.structure

    def _raw_scores(self, X: Tensor) -> Tensor:
        source, weights = self._source, dict(enumerate(self._flat_weights()))
        source._check_precision()
        features, chunks = source.binner.features, [X := self.derived(X)]
        features.check(X)
        if not torch.is_grad_enabled():
            chunks = X.split(max(1, _CELLS_PER_CHUNK // len(source.binner.edges)))
        scores = [self._run(Derive.apply(features, rows.double()), weights) for rows in chunks]
        return source._combine(torch.cat(scores, 2))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_cache": None}

    def _follow_buffers(self) -> None:
        now = [each.reshape(-1).view(torch.uint8) for each in self.buffers() if each.numel()]
        if not self._bytes_seen or not all(map(torch.equal, now, self._bytes_seen)):
            self._cache, self._bytes_seen = None, [each.clone() for each in now]

    def _resize(self, *args: Any) -> None:
        self._cache = None
        super()._resize(*args)

    @property
    def _layouts(self) -> list[Layout]:
        device = self._source.value.device
        if self._cache is None or self._cache[0].origin.device != device:
            if not len(self._source.root):
                raise ValueError("This SoftForest is empty: use from_forest or from_inputs.")
            source = copy.deepcopy(self._source).cpu()
            self._cache = [lay_out(source, m).to(device) for m in range(source.n_members)]
        return self._cache

    def _by_member(self) -> list[tuple[Tensor, ...]]:
        """Views of each member's thresholds, widths and values."""
        sizes = zip(*(layout.sizes for layout in self._layouts), strict=True)
        parts = map(Tensor.split, (self.thresholds, self.widths, self.values), map(list, sizes))
        return list(zip(*parts, strict=True))

    def _flat_weights(self) -> list[Tensor]:
        return [torch.cat(parts) for parts in self._by_member()]

    @torch.no_grad()
    def _set_flat_weights(self, members: Sequence[Tensor]) -> None:
        for parts, layout, weights in zip(self._by_member(), self._layouts, members, strict=True):
            for part, new in zip(parts, weights.split(layout.sizes), strict=True):
                part.copy_(new)

    def _of_members(self, members: Sequence[int]) -> SoftForest:
        """See `Forest._of_members`."""
        result = SoftForest.from_forest(self._source._of_members(members))
        weights = self._flat_weights()
        result._set_flat_weights([weights[member] for member in members])
        return result

    def _run(
        self,
        X: Tensor,
        weights: dict[int, Tensor],
        group: ProcessGroup | None = None,
    ) -> Tensor:
        """(members, outputs, rows), for features (rows, features) or (members, rows, features)."""
        shared = X if X.ndim == 2 else None
        passes = [
            MemberPass(self._layouts[member], own, X[i] if shared is None else shared, group)
            for i, (member, own) in enumerate(weights.items())
        ]
        return Run.apply(passes, len(self._source.start), shared, *weights.values())

    @torch.no_grad()
    def _with_learnt_leaves(self) -> Forest:
        forest = copy.deepcopy(self._source)
        forest.value[torch.cat([layout.leaves for layout in self._layouts])] = self.values
        return forest

    @torch.no_grad()
    def _openings(self, X: Tensor) -> Tensor:
        """(nodes of the forest, rows): the share of a row at a split that goes right."""
        features = self._source.binner.features.all_of(self.derived(X).double()).T
        shares = features.new_zeros(len(self._source.left), len(X))
        for layout, weights in zip(self._layouts, self._flat_weights(), strict=True):
            slots, x = torch.arange(len(layout.splits))[:, None], features[layout.trees.feature]
            at = reference.positions(layout.trees, Gates.of(layout, weights), slots, x)
            shares[layout.splits] = opening(at)
        return shares
