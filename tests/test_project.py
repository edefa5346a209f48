"""The manual's code runs, the layers of the package hold, and a wheel is complete."""

import ast
import re
import shutil
import zipfile

import pytest

from tests.processes import ROOT, run_python

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
LAYERS = [
    ["cli"],
    ["compat", "verify", "plots", "dask"],
    ["estimators"],
    ["scorers", "nn"],
    ["training"],
    ["uncertainty", "soft"],
    ["trees", "tabnet"],
    ["objectives"],
    ["table"],
    ["descent"],
    ["settings", "resizable", "atomic", "memory"],
    ["exact"],
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual_runs(page, tmp_path, monkeypatch, one_thread):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)
    assert "tabdet" in names


def test_imports_point_down():
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    for path in ROOT.glob("tabdet/**/[!_]*.py"):
        place = path.relative_to(ROOT / "tabdet").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            imported = [node.module] if isinstance(node, ast.ImportFrom) else []
            imported += [each.name for each in node.names] if isinstance(node, ast.Import) else []
            for package, _, rest in (name.partition(".") for name in imported):
                other = rest.partition(".")[0]
                assert package != "lightning" or place in ("training", "compat", "cli"), path
                if package == "tabdet" and other not in ("", place):
                    assert depth[other] > depth[place], f"{path} imports {other}"


def test_a_wheel_holds_the_whole_package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "tabdet", tmp_path / "tabdet", ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    files = {str(p.relative_to(tmp_path)) for p in tmp_path.glob("tabdet/**/*") if p.is_file()}
    run_python("-c", "from setuptools.build_meta import build_wheel as b; b('.')", cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files <= set(wheel.namelist())
        (entries,) = [name for name in wheel.namelist() if name.endswith("entry_points.txt")]
        assert b"tabdet = tabdet.cli.main:run" in wheel.read(entries)
