"""The manual's code runs, the layers of the package hold, and a wheel is complete."""

import ast
import graphlib
import re
import shutil
import zipfile

import pytest

from tests.manual import blocks_of, run_page
from tests.processes import ROOT, run_python

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if blocks_of(page, "python") and page.stem != "tutorial"  # That has a test of its own.
]
LAYERS = [
    ["__main__"],
    ["cli"],
    ["compat", "verify", "plots", "dask"],
    ["__init__"],  # `import tabdet` reaches everything below
    ["estimators"],
    ["training", "scorers", "nn"],
    ["model_files", "export", "stages", "explanation", "readable"],
    ["families"],
    ["blend"],
    ["soft"],
    ["trees", "tabnet"],
    ["learning"],
    ["derived"],
    ["objectives", "files"],
    ["table"],
    ["parallel"],
    ["cuda"],
    ["exact", "settings", "resizable", "compiling", "atomic", "memory", "plain_values"],
    ["progress"],
    ["internals", "version"],
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("tabdet/**/*.py")
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
@pytest.mark.slow
def test_code_in_the_manual_runs(page, tmp_path, monkeypatch, one_thread):
    monkeypatch.chdir(tmp_path)
    assert "tabdet" in run_page(page)


def imports_of(source):
    """Also those within functions, and those for type checkers."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def place_of(module):
    return [*module.split("."), "__init__"][1]


def check_imports(sources):
    depth = {name: level for level, names in enumerate(LAYERS) for name in names}
    graph = {module: set(imports_of(source)) for module, source in sources.items()}
    for module, imported in graph.items():
        place = place_of(module)
        if any(name.startswith("lightning.") or name == "lightning" for name in imported):
            assert place in ("training", "compat", "cli"), f"{module} imports Lightning"
        for other in imported & set(MODULES):
            is_below = depth[place_of(other)] > depth[place]
            assert place_of(other) == place or is_below, f"{module} imports {other}"
    graphlib.TopologicalSorter(graph).prepare()


SOURCES = {module: path.read_text("utf-8") for module, path in MODULES.items()}


def test_imports_point_down_and_form_no_cycle():
    check_imports(SOURCES)


@pytest.mark.parametrize(
    ("module", "line", "message"),
    [
        ("tabdet.trees.booster", "import tabdet", "booster imports tabdet"),
        ("tabdet.trees.booster", "from tabdet import __version__", "booster imports tabdet"),
        ("tabdet.trees.booster", "from tabdet import soft", "imports tabdet.soft"),
        ("tabdet.trees.booster", "def f(): import lightning", "imports Lightning"),
        ("tabdet.trees.forest", "from tabdet.trees import booster", "cycle"),
    ],
)
@pytest.mark.slow
def test_a_wrong_import_is_caught(module, line, message):
    with pytest.raises((AssertionError, graphlib.CycleError), match=message):
        check_imports(SOURCES | {module: f"{SOURCES[module]}\n{line}"})


def test_the_command_line_reads_no_private_attribute_of_a_model():
    allowed = {"_asdict", "_replace", "_fields", "_make", "_group_actions"}  # Python's own
    for module, source in SOURCES.items():
        if place_of(module) == "cli":
            defined = set(re.findall(r"(?:def |self\.)(_\w+)", source))
            assert set(re.findall(r"\.(_[a-z]\w*)", source)) <= allowed | defined, module


@pytest.mark.slow
def test_names_are_imported_on_first_use():
    script = """
import sys, tabdet
assert "torch" not in sys.modules and tabdet.__version__
assert "dask" not in dir(tabdet) and "plots" not in tabdet.__all__
tabdet.load, tabdet.BoostRegressor, tabdet.TabNetClassifier, tabdet.cross_validate
assert not {"lightning", "dask", "matplotlib"} & set(sys.modules)
assert all(getattr(tabdet, name) for name in dir(tabdet)) and len(tabdet.__all__) == 25
"""
    run_python("-c", script)


def test_a_wheel_holds_the_whole_package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "tabdet", tmp_path / "tabdet", ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    paths = [path for path in tmp_path.glob("tabdet/**/*") if path.is_file()]
    files = {path.relative_to(tmp_path).as_posix() for path in paths}
    run_python("-c", "from setuptools.build_meta import build_wheel as b; b('.')", cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files <= set(wheel.namelist())
        (entries,) = [name for name in wheel.namelist() if name.endswith("entry_points.txt")]
        assert b"tabdet = tabdet.cli.main:run" in wheel.read(entries)
