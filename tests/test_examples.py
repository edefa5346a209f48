"""Every example, config and notebook runs, and shows what it says it does."""

import os
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path
from unittest import mock

import nbclient
import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

import tabdet
from tabdet.cli.main import COMMANDS, main
from tests.processes import ROOT, run_python

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def last_numbers(output):
    return [float(number) for number in re.findall(r" ([\d.]+)$", output, re.MULTILINE)]


def test_every_example_is_run():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert all(f'"{path.name}"' in tests for path in ROOT.glob("examples/*.py"))


def test_every_example_is_listed():
    links = re.findall(r"\(\.\./(examples/.*?)\)", (ROOT / "docs/examples.md").read_text("utf-8"))
    files = [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/configs/*")]
    assert {ROOT / link for link in links} == set(files)


def test_demo(example):
    assert example("demo.py").count("The fingerprints are equal.") == 2


def test_the_hierarchical_loss_improves_store_totals(example):
    plain, coupled = last_numbers(example("hierarchical_sales.py"))
    assert coupled < 0.97 * plain


@pytest.mark.parametrize("name", ["plain_lightning.py", "from_pytorch_tabnet.py"])
def test_networks_learn(name, example):
    assert last_numbers(example(name))[-1] > 0.92


def test_joint_training_improves_on_the_forest_alone(example):
    boosted, joint = last_numbers(example("forest_on_encoder.py"))
    assert joint < 0.9 * boosted


def test_gradients_lead_to_better_inputs(example):
    start, found, best = last_numbers(example("optimise_inputs.py"))
    assert best - found < 0.1 * (best - start)


def test_dask():
    assert last_numbers(run_python(ROOT / "examples" / "on_dask.py").stdout)[-1] > 0.92


def test_picture(example):
    example("picture.py")
    assert Path("picture.png").stat().st_size > 20_000


def test_optuna_ends_poor_trials_early(example):
    output = example("tune_with_optuna.py")
    pruned, complete = (
        [int(n) for n in re.findall(rf"{state} after round (\d+)", output)]
        for state in ("pruned", "complete")
    )
    assert pruned and 2 * min(pruned) <= min(complete)
    assert last_numbers(output)[-1] < 2.5


@mock.patch.dict(os.environ)
def test_mlflow_gives_the_same_bits_and_requires_no_stranger(example, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    first, *lines = example("track_with_mlflow.py").splitlines()
    required = {re.match(r"[\w.-]*", line)[0].lower() for line in lines}
    assert "The predictions are equal." in first
    assert {"torch", "numba"} <= required and "tabdet" not in required


def test_configs(example):
    example("make_tables.py")
    configs = {"boost": "fit", "pretrain": "pretrain", "finetune": "fit"}
    assert {path.stem for path in ROOT.glob("examples/configs/*")} == set(configs)
    for name, command in configs.items():
        assert main([command, "--config", str(ROOT / f"examples/configs/{name}.yaml")]) == 0
        assert tabdet.load("churn.tabdet").validation_scores_["auc"] > 0.8


def test_commands_in_the_manual(example, tmp_path):
    """Networks get two epochs, and `verify` has tests of its own."""
    example("make_tables.py")
    shutil.copytree(ROOT / "examples/configs", tmp_path / "examples/configs")
    pages = (ROOT / "README.md").read_text("utf-8") + (ROOT / "docs/cli.md").read_text("utf-8")
    shell = "".join(re.findall(r"```sh\n(.*?)```", pages, re.DOTALL)).replace("\\\n", "")
    lines = dict.fromkeys(re.findall(r"^tabdet ((?!verify)[^#>\n]*)$", shell, re.MULTILINE))
    assert len(lines) >= 7
    for line in lines:
        is_long = re.search("^pretrain|TabNet|finetune", line)
        assert main(shlex.split(line + " --trainer.max_epochs 2" * bool(is_long))) == 0, line


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_option(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    page = (ROOT / "docs/cli.md").read_text("utf-8")
    listed, documented = (
        set(re.findall(r"--[\w.]*\w", text)) for text in (capsys.readouterr().out, page)
    )
    assert f"\n## {command}\n" in page and listed <= documented


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs the notebooks' install cell beside a clone, and gives what it asks of pip."""
    (cell,) = {nbformat.read(path, 4).cells[2].source for path in NOTEBOOKS}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    Path("tabdet/tabdet").mkdir(parents=True)

    def run(source):
        names, shell = {}, mock.Mock()
        code = TransformerManager().transform_cell(cell.replace('= ""', f"= {source!r}"))
        exec(code, {"get_ipython": lambda: shell}, names)
        calls = [" ".join(call.args) for call in shell.run_line_magic.call_args_list]
        return [shlex.split(call.replace("$SOURCE", names["SOURCE"])) for call in calls]

    return run


def test_notebooks_install_a_path_or_a_url_and_never_from_pypi(install, tmp_path, monkeypatch):
    def from_url(url):
        """With `NAME @ URL`, pip takes the package from the URL alone."""
        return [["pip", "install", "--quiet", f"tabdet[onnx,plots] @ {url}"]]

    url = "git+https://example.org/tabdet.git"
    assert install("tabdet") == from_url((tmp_path / "tabdet").as_uri())
    assert install(url) == from_url(url)
    (upload := tmp_path / "tabdet (1).zip").touch()
    colab = mock.Mock(**{"files.upload.return_value": {upload.name: b""}})
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    assert install("") == from_url(upload.as_uri())
    shutil.rmtree("tabdet")
    with pytest.raises(FileNotFoundError, match="tabdet"):
        install("tabdet")


@pytest.mark.parametrize("is_ours", [True, False])
def test_notebooks_install_unless_this_very_project_is_there(is_ours, install):
    command = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]
    (record := Path("tabdet-9.dist-info")).mkdir()
    (record / "METADATA").write_text("Name: tabdet\n")
    target = command["tabdet"] if is_ours else "tabdet:main"
    (record / "entry_points.txt").write_text(f"[console_scripts]\ntabdet = {target}\n")
    assert len(install("tabdet")) == (not is_ours)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    def n_plots(notebook):
        outputs = [each for cell in notebook.cells for each in cell.get("outputs", [])]
        return sum("image/png" in each.get("data", {}) for each in outputs)

    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    notebook = nbformat.read(path, 4)
    n_kept = n_plots(notebook)
    assert '"stderr"' not in path.read_text("utf-8"), "kept warnings show a machine's paths"
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert n_plots(notebook) == n_kept > 0
    assert ("tabdet's GPU report" in str(notebook.cells[-1])) == (path.stem == "cpu_and_gpu")
