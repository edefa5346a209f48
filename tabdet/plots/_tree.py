"""A picture of one tree.

The root is at the left, and every node has a line of its own, between those of its two branches.
So no labels can meet, and a deep tree grows longer but hardly wider.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from tabdet.estimators.base import fitted_of
from tabdet.estimators.of_trees import OfTrees
from tabdet.plots._style import BLUE, GREY, ORANGE, shortened
from tabdet.readable.nodes import Node, ReadableForest, Rule
from tabdet.readable.shown_rows import time_text
from tabdet.settings import integer, require
from tabdet.table import cells

_FONT, _LINE, _INDENT, _STEM = 9.0, 17.0, 36.0, 8.0  # in points
_TITLE, _NARROWEST = 26.0, 300.0
_MOST_LINES = 2047  # A longer figure is beyond what some of matplotlib's renderers can draw.
_LEVELS_SHOWN = 4


def tree(
    model: Any, tree: int = 0, *, max_depth: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw one tree, with the columns' own names and units.

    Parameters
    ----------
    model : estimator
        A fitted boosted model or soft forest.
    tree : int, default=0
        The tree's number, as in `trees_to_frame`.
    max_depth : int of at least 0, default=None
        Branches below this depth are folded. None shows them all.
    ax : matplotlib Axes, default=None
        Where to draw, with the text shrunk to fit. None makes a new figure of the size that the
        tree needs.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not isinstance(model, OfTrees):
        raise ValueError(
            f"A {type(model).__name__} has no trees to draw. They belong to boosted models and "
            "soft forests."
        )
    forest = ReadableForest(fitted_of(model))
    require("tree", tree, integer(0, len(forest) - 1))
    require("max_depth", max_depth, integer(0).or_one_of(None))
    member, round_, output, nodes = forest.tree(tree)
    lines = {at: line for line, at in enumerate(_top_to_bottom(nodes, max_depth))}
    if len(lines) > _MOST_LINES:
        raise ValueError(f"Tree {tree} has {len(lines):,} nodes, too many to draw: set max_depth.")
    labels = {at: _label(nodes, at, nodes[at].left in lines) for at in lines}
    ends = (nodes[at].depth * _INDENT + _width(label) for at, label in labels.items())
    size = max(*ends, _NARROWEST) + 2 * _FONT, len(lines) * _LINE
    ax, zoom = _canvas(ax, *size)
    largest = np.nanmax([abs(node.value) for node in nodes]) or 1.0
    for at, line in lines.items():
        node, is_open = nodes[at], nodes[at].left in lines
        x, y = node.depth * _INDENT + _FONT / 2, (line + 0.5) * _LINE
        box = {"boxstyle": "round,pad=0.25", "linewidth": 0.6 * zoom, "edgecolor": GREY}
        box |= {"facecolor": _fill(node, largest), "linestyle": "-" if is_open else ":"}
        ax.text(x, y, labels[at], size=_FONT * zoom, va="center", bbox=box, parse_math=False)
        for answer, child in zip(("yes", "no"), _branches(node), strict=True) if is_open else ():
            to, stem = (lines[child] + 0.5) * _LINE, x + _STEM
            ax.plot([stem, stem, x + _INDENT], [y, to, to], color=GREY, linewidth=0.8 * zoom)
            ax.text(
                stem + 4, to - 1, answer, size=0.75 * _FONT * zoom, color="#555555", va="bottom"
            )
    of_output = f", {shortened(forest.outputs[output])}" * (len(forest.outputs) > 1)
    title = f"Tree {tree}: member {member}, round {round_}{of_output}"
    ax.set_title(title, loc="left", size="medium", parse_math=False)
    return ax


def _top_to_bottom(nodes: list[Node], max_depth: int | None) -> list[int]:
    order, waiting = [], [(0, False)]
    while waiting:
        at, is_due = waiting.pop()
        if is_due or nodes[at].rule is None or nodes[at].depth == max_depth:
            order.append(at)
        else:
            yes, no = _branches(nodes[at])
            waiting += [(no, False), (at, True), (yes, False)]
    return order


def _branches(node: Node) -> tuple[int, int]:
    """The children for yes and for no."""
    assert node.rule is not None and node.left is not None
    is_left = _side_asked_for(node.rule) == "left"
    return node.left + (not is_left), node.left + is_left


def _is_list(rule: Rule) -> bool:
    """Whether a rule reads best as a list of levels."""
    is_sharp = not rule.width and (rule.threshold is None or not rule.feature.is_ordered)
    return is_sharp and rule.left_levels is not None


def _side_asked_for(rule: Rule) -> str:
    if _is_list(rule):
        return "left" if len(rule.left_levels or ()) <= len(rule.right_levels or ()) else "right"
    return rule.missing if rule.threshold is None else "left"


def _question(rule: Rule) -> str:
    side, name = _side_asked_for(rule), shortened(rule.feature.name, 56)
    or_missing = " or missing" * (rule.missing == side)
    if _is_list(rule):
        name = name if rule.feature.is_ordered else shortened(rule.feature.columns[0])
        levels = (rule.left_levels if side == "left" else rule.right_levels) or ()
        named = [shortened(each, 20) for each in levels if not each.startswith("<rare ")]
        shown = named[:_LEVELS_SHOWN]
        if n_more := len(levels) - len(shown):
            shown.append(f"{n_more:,} more" if shown else f"{n_more:,} rare")
        return f"{name} in {{{', '.join(shown)}}}{or_missing}" if levels else f"{name} is missing"
    if rule.threshold is None:
        return f"{name} is missing"
    name = f"position({name})" if rule.feature.is_ordered and rule.width else name
    blur = f" ± {_text(rule.width / 2, 3)}" if rule.width else ""
    return f"{name} ≤ {_text(rule.threshold, 6)}{blur}{or_missing}"


def _text(value: Any, n_digits: int) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64):
        is_long = abs(cells.seconds(np.array([value]))[0]) > 60
        return time_text(value.astype(f"{value.dtype.kind}8[s]") if is_long else value)
    return shortened(value) if isinstance(value, str) else f"{value:.{n_digits}g}"


def _label(nodes: list[Node], at: int, is_open: bool) -> str:
    node = nodes[at]
    rows = f"({node.n_rows:,} row{'s' * (node.n_rows != 1)})"
    if node.rule is None:
        return f"{node.value:+.3g}   {rows}"
    if is_open:
        return " ".join(_question(node.rule).splitlines())
    values, waiting = [], [node]
    while waiting:
        if (below := waiting.pop()).left is None:
            values.append(below.value)
        else:
            waiting += nodes[below.left : below.left + 2]
    return f"{len(values)} leaves, {min(values):+.3g} to {max(values):+.3g}   {rows}"


def _fill(node: Node, largest: float) -> Any:
    if node.rule is not None:
        return "white"
    strength = 0.08 + 0.5 * abs(node.value) / largest
    return tuple(1 - strength * (1 - np.array(to_rgb(ORANGE if node.value > 0 else BLUE))))


def _width(text: str) -> float:
    """In points, with room for a renderer's rounding of each letter."""
    font = FontProperties(size=_FONT)
    return 1.08 * text_to_path.get_text_width_height_descent(text, font, False)[0]


def _canvas(ax: Axes | None, width: float, height: float) -> tuple[Axes, float]:
    """Axes that span this many points, and the factor by which text must shrink to fit them."""
    if ax is None:
        figure = pyplot.figure(figsize=((width + 12) / 72, (height + _TITLE + 6) / 72))
        across, down = figure.get_size_inches() * 72
        ax = figure.add_axes((6 / across, 6 / down, width / across, height / down))
    room = np.array([ax.bbox.width, ax.bbox.height]) * 72 / ax.figure.dpi
    zoom = min(1.0, room[0] / width, room[1] / height)
    ax.set(xlim=(0, room[0] / zoom), ylim=(room[1] / zoom, 0))
    ax.set_axis_off()
    return ax, zoom
