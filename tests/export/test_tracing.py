"""Traced functions against the same functions in torch, bit for bit, and text against Python's."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tabdet
from tabdet.derived import dates
from tabdet.exact import elementary, rng, sums
from tabdet.export import characters, outputs  # noqa: F401  (It registers all translations.)
from tabdet.export.control import by_row
from tabdet.export.graph import Graph
from tabdet.export.tracing import STRING, Traced, blank, described
from tests import cases
from tests.export import runtime
from tests.processes import ROOT

TABLE = torch.linspace(-3, 3, 5000, dtype=torch.float64).round(decimals=3)
FUNCTIONS = {
    "exp": lambda x: elementary.exp(x * 300.0),
    "log": lambda x: elementary.log(elementary.exp(x * 300.0)),
    "sqrt": lambda x: elementary.sqrt(x * x * 1e200),
    "a reciprocal times a number": lambda x: (1.0 / (x + 9.0)) * x,
    "the sign of a zero": lambda x: (x + 9.0) / (x * 0.0 + 0.0),
    "a long product and a bias": lambda x: (
        TABLE[:4, None] + sums.matmul(TABLE.view(4, -1), elementary.exp(TABLE[:1250, None] * x))
    ),
    "random words": lambda x: rng.draw(5, (x * 1e17).long()),
    "the calendar": lambda x: torch.stack(dates.calendar_parts(x * 1e11)),
    "a search": lambda x: torch.searchsorted(TABLE, (x * 1000.0).round() * 0.001),
}


def run(function, sample, values, level=runtime.LEVELS[-1]):
    graph = Graph(["x", "y"])
    result = function(Traced.of(graph, "x", sample))
    model = graph.model(
        [described("x", sample)], [described(graph.output(result.value, "y"), result)]
    )
    return runtime.session_of(model.SerializeToString(), level).run(None, {"x": values})[0]


@pytest.mark.parametrize("level", [runtime.LEVELS[0], runtime.LEVELS[-1]])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_keeps_its_bits(name, level):
    x = torch.from_numpy(np.random.default_rng(0).normal(size=1000) * 1.5)
    found = run(FUNCTIONS[name], blank(torch.float64, 0), x.numpy(), level)
    assert found.tobytes() == FUNCTIONS[name](x).numpy().tobytes()


def test_code_points_of_all_planes():
    codes = [*range(0xD800), *range(0xE000, 0x11000), *range(0x11000, 0x110000, 97), 0x10FFFF]
    text = np.array(["".join(map(chr, codes))], object)

    def read(texts):
        return by_row(characters.code_points, texts)

    assert run(read, blank(STRING, 0), text)[0].tolist() == codes


def test_patterns_read_every_character_of_their_range():
    def read(texts):
        symbols, is_read = characters.symbols_by_patterns(texts, 2, 11)
        return symbols * is_read[:, None]

    texts = np.array([*(chr(code) + "a" for code in range(2048)), "abc", "a", ""], object)
    expected = [*([code + 1, 98] for code in range(2047)), [0, 0], [0, 0], [98, 0], [0, 0]]
    assert run(read, blank(STRING, 0), texts).tolist() == expected


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    """A network, whose output moves with every one of its inputs."""
    model, path = (
        tabdet.load(ROOT / "tests/saved/format2-tabnet-text.tabdet"),
        tmp_path_factory.mktemp("text") / "m",
    )
    model.to_onnx(path)
    return model, runtime.session_of(path), cases.rows_for(model)[:8]


PIECES = st.sampled_from(
    [" ", "parcel", "Très", "ΟΔΟΣ", "'", "!", "配送", "\u0308", "\U0001f44d", "-"]
)


@given(st.lists(st.lists(PIECES | st.text(max_size=4)).map("".join), min_size=8, max_size=8))
@settings(max_examples=20)
@pytest.mark.slow
def test_any_text_is_read_alike(text_model, texts):
    model, session, X = text_model
    X = X.assign(remark=np.array(texts, object), name=np.array(texts[::-1], object))
    runtime.assert_same(
        session.run(None, runtime.feed_of(session, X)), runtime.answers_of(model, X)
    )
