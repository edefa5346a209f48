"""The manual's code runs, and the layers of the package hold."""

import ast
import re
import runpy

import pytest

from tests.processes import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
LAYERS = [
    ["cli"],
    ["compat", "verify", "plots"],
    ["estimators"],
    ["scorers"],
    ["training"],
    ["uncertainty"],
    ["trees", "tabnet"],
    ["objectives"],
    ["table"],
    ["settings", "resizable", "atomic"],
    ["exact"],
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    assert "tabdet" in names


def test_imports_point_down():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in ROOT.glob("tabdet/*/*.py"):
        place = path.parent.name
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            imported = [node.module] if isinstance(node, ast.ImportFrom) else []
            imported += [each.name for each in node.names] if isinstance(node, ast.Import) else []
            for package, _, rest in (name.partition(".") for name in imported):
                other = rest.partition(".")[0]
                assert package != "lightning" or place in ("training", "compat", "cli"), path
                if package == "tabdet" and other not in ("", place):
                    assert depth[other] > depth[place], f"{path} imports {other}"


def test_the_hierarchical_loss_improves_store_totals(capsys):
    runpy.run_path(str(ROOT / "examples/hierarchical_sales.py"))
    plain, coupled = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert coupled < 0.97 * plain
