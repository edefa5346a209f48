"""A reader who follows the tutorial sees the very numbers that it shows."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from urllib.request import urlopen

import pytest

from tabdet.cli.main import main
from tests.manual import blocks_of, run_page
from tests.processes import ROOT

PAGE = ROOT / "docs/tutorial.md"


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch, one_thread, no_warnings):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "make_flats.py"))
    head = (tmp_path / "flats.csv").read_text("utf-8")
    assert all(line.removesuffix("...") in head for line in blocks_of(PAGE, "text")[0].splitlines())

    names = run_page(PAGE)

    shell = "".join(blocks_of(PAGE, "sh"))
    request = re.search(r"--data '(.*?)'", shell, re.DOTALL)[1]
    command = [sys.executable, ROOT / "examples/serve.py", "rent.onnx", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            reply = json.load(urlopen(server.stdout.readline().split()[-1], request.encode()))
        finally:
            server.kill()
    assert reply["prediction"] == names["blend"].predict(names["new_flat"]).tolist()
    assert reply == json.loads(blocks_of(PAGE, "json")[0]), json.dumps(reply)

    for line in re.findall(r"^tabdet (.*)", shell, re.MULTILINE):
        assert main(shlex.split(line)) == 0, line
    assert (tmp_path / "flats.onnx").exists()
