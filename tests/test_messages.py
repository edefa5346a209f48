"""The page of warnings and errors quotes the source, and leaves out no warning."""

import ast
import re

import pytest

from tests.processes import ROOT

GAP = "…"  # stands for what a message fills in
PAGE = " ".join((ROOT / "docs/warnings-and-errors.md").read_text("utf-8").split())
QUOTES = re.findall(r"\*\*(?:[A-Z][a-z ]+: )?`([^`]+)`\*\*", PAGE)


@pytest.fixture(scope="module")
def trees():
    return {path: ast.parse(path.read_text("utf-8")) for path in ROOT.glob("tabdet/**/*.py")}


def texts_in(node):
    if isinstance(node, ast.JoinedStr):
        yield "".join(each.value if isinstance(each, ast.Constant) else GAP for each in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def warnings_in(function):
    """The text of each call of `warn` or `_warn`. One that passes on its argument has none."""
    nodes = list(ast.walk(function))
    for call in nodes:
        if isinstance(call, ast.Call) and re.fullmatch(r"(.*\.|_)?warn", ast.unparse(call.func)):
            message = call.args[0]
            assigned = [
                each.value
                for each in nodes
                if isinstance(each, ast.Assign)
                and ast.unparse(each.targets[0]) == ast.unparse(message)
            ]
            if not assigned and ast.unparse(message) in [each.arg for each in function.args.args]:
                continue
            for each in assigned or [message]:
                yield call.lineno, "".join(texts_in(each))


def is_quoted(quote, text):
    return bool(re.search(".*".join(map(re.escape, quote.split(GAP))), text))


def test_every_quote_is_in_the_source(trees):
    source = "\n".join(text for tree in trees.values() for text in texts_in(tree))
    assert len(QUOTES) == PAGE.count("**") / 2, "Bold type is for quotes alone."
    assert [quote for quote in QUOTES if not is_quoted(quote, source)] == []


def test_every_warning_is_on_the_page(trees):
    found = {
        (f"{path.relative_to(ROOT)}:{line}", text)
        for path, tree in trees.items()
        if "warn" in path.read_text("utf-8")
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        for line, text in warnings_in(function)
    }
    assert len(found) > 40, "The search has lost its way."
    assert [each for each in found if not any(is_quoted(q, each[1]) for q in QUOTES)] == []
