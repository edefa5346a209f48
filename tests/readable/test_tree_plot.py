from itertools import combinations

import pytest
from matplotlib import pyplot

from tabdet import plots
from tests.readable import shop


@pytest.fixture(autouse=True)
def figures_close():
    yield
    pyplot.close("all")


def node_labels(ax):
    """From top to bottom, once it is known that all text is apart and within the axes."""
    ax.figure.draw_without_rendering()
    boxes = [(text.get_bbox_patch() or text).get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max) for box in boxes)
    return [text.get_text() for text in ax.texts if text.get_bbox_patch()]


def answer(question, row):
    """Read a label as a person would."""
    question, or_missing, _ = question.partition(" or missing")
    name, sign, rest = question.split(" ", 2)
    if row[name] != row[name] or row[name] is None:
        return bool(or_missing) or sign == "is"
    if sign == "≤":
        return row[name] <= (type(row[name]) if name == "day" else float)(rest)
    return sign == "in" and row[name] in rest[1:-1].split(", ")


def test_following_the_picture_gives_the_prediction():
    model, total = shop.saved("format1-boost-binary"), 0.0
    frame, X = model.trees_to_frame(), shop.cases.table()[0][:60]

    def follow(nodes, row):
        at = min(range(len(nodes)), key=lambda at: nodes[at].get_position()[0])
        if len(nodes) == 1:
            return float(nodes[0].get_text().split()[0])
        return follow(nodes[:at] if answer(nodes[at].get_text(), row) else nodes[at + 1 :], row)

    for number in range(frame["tree"].max() + 1):
        nodes = [text for text in plots.tree(model, number).texts if text.get_bbox_patch()]
        total += X.apply(lambda row, nodes=nodes: follow(nodes, row), axis=1)
    expected = model.module_(model._encode(X))[:, 0].numpy()
    assert abs(frame["base"][0] + total - expected).max() < 0.02  # Labels have three digits.


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["boost", "soft"])
def test_labels_stay_apart(kind):
    model = shop.model(kind)
    nodes = model.trees_to_frame().query("tree == 1")
    assert len(node_labels(plots.tree(model, 1))) == len(nodes) == 31
    given = pyplot.subplots(figsize=(4, 3))[1]
    assert plots.tree(model, 1, max_depth=3, ax=given) is given
    labels = node_labels(given)
    assert len(labels) == (nodes["depth"] <= 3).sum()
    folded = [int(label.split()[0]) for label in labels if " leaves, " in label]
    assert sum(folded) == (nodes["value"].notna() & (nodes["depth"] > 3)).sum()


def test_mistakes_are_named():
    model = shop.saved("format2-boost-binary")
    for arguments in ({"tree": 99}, {"tree": -1}, {"max_depth": 1.5}):
        with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
            plots.tree(model, **arguments)
    with pytest.raises(ValueError, match="BlendClassifier has no trees"):
        plots.tree(shop.saved("format2-blend-multiclass"))
