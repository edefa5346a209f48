"""Every saved reference model, of every format, gives its own bits outside Python."""

import itertools
import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tabdet
from tests import cases
from tests.export import runtime
from tests.processes import ROOT

FILES = sorted(path.stem for path in ROOT.glob("tests/saved/*.tabdet"))
# Each level and each number of threads, in turn.
SETTINGS = [*zip(runtime.LEVELS, itertools.cycle([1, 2])), (runtime.LEVELS[-1], 2)]
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "tabdet", "numba", "sklearn", "pandas", "onnx"]))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def exported(name, folder):
    """The model, its ONNX file, and rows with odd values."""
    path = folder / f"{name}.onnx"
    model = cases.fit(name) if name in cases.MODELS else tabdet.load(saved(name))
    model.to_onnx(path)
    offsets = model._fitted.encoding.offset_columns.names or ()
    X = runtime.with_odd_rows(cases.rows_for(model)[:100], runtime.session_of(path), plain=offsets)
    return model, path, X


def saved(name):
    return ROOT / f"tests/saved/{name}.tabdet"


def marked(names):
    return [n if "boost" in n else pytest.param(n, marks=pytest.mark.slow) for n in names]


def test_every_reference_model_is_here():
    assert {name[8:] for name in FILES} | {"boost-own-loss"} == set(cases.MODELS)


@pytest.mark.parametrize("name", marked([*FILES, "boost-own-loss"]))
def test_onnx_runtime_gives_the_same_bits(name, tmp_path):
    model, path, X = exported(name, tmp_path)
    is_old = name.startswith("format1")  # These have the same operators.
    session = runtime.assert_runs_alike(model, path, X, SETTINGS[-1:] if is_old else SETTINGS)
    assert session.get_modelmeta().custom_metadata_map["fingerprint"] == model.fingerprint_
    graph = onnx.load(path)
    onnx.checker.check_model(graph, full_check=True)
    assert "text" in name or {each.domain for each in graph.opset_import} <= runtime.STANDARD


@pytest.mark.parametrize("name", marked(["boost-features", "soft-regressor", "tabnet-multiclass"]))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_standard_means_the_same_as_onnx_runtime(name, tmp_path):
    model, path, X = exported(f"format2-{name}", tmp_path)
    feed = runtime.feed_of(runtime.session_of(path), X[-12:])
    found = ReferenceEvaluator(str(path)).run(None, feed)
    runtime.assert_same(found, runtime.answers_of(model, X[-12:]))


@pytest.mark.slow
def test_a_service_answers_where_torch_cannot_be_imported(tmp_path):
    model, path, _ = exported("format2-boost-text", tmp_path)
    X = cases.rows_for(model)[:30]
    command = [sys.executable, "-c", WITHOUT_TORCH, ROOT / "examples" / "serve.py", path, "0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            rows = X.to_json(orient="records", date_format="iso", double_precision=15)
            rows = [
                own | {"size": X["size"][at], "ratio": X["ratio"][at]}
                for at, own in enumerate(json.loads(rows))
            ]
            reply = json.load(opener.open(address, json.dumps(rows).encode()))
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                opener.open(address, b'[{"size": 1}]')
            assert json.load(refusal.value)["error"].startswith("a row lacks ")
        finally:
            server.kill()
    assert reply.pop("fingerprint") == model.fingerprint_
    runtime.assert_same(list(map(np.array, reply.values())), runtime.answers_of(model, X))


@pytest.mark.skipif("NODE_PATH" not in os.environ, reason="`make web` runs this")
@pytest.mark.parametrize("name", [name for name in FILES if "multitask" not in name])
def test_webassembly_gives_the_same_bits(name, tmp_path):
    model, path, X = exported(name, tmp_path)
    X = X[~X.map(lambda cell: "\0" in str(cell)).any(axis=1)]  # Its strings end at a NUL.
    feed = runtime.feed_of(runtime.session_of(path), X)
    cells = {k: v.tolist() if v.dtype == object else v.tobytes().hex() for k, v in feed.items()}
    command = ["node", ROOT / "tests/export/in_node.js", path]
    run = subprocess.run(command, input=json.dumps(cells), capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    found = [
        np.reshape(np.frombuffer(bytes.fromhex(own)) if isinstance(own, str) else own, shape)
        for shape, own in json.loads(run.stdout)
    ]
    runtime.assert_same(found, runtime.answers_of(model, X))
