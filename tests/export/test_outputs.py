import numpy as np
import pytest

from tests import cases
from tests.export.runtime import session_of

X = np.random.default_rng(0).normal(size=(200, 3))


@pytest.mark.slow
def test_labels_are_one_matrix(tmp_path):
    model = cases.quick("Boost", "Classifier", n_estimators=3).fit(X, X > 0)
    model.to_onnx(tmp_path / "model.onnx")
    labels, chances = session_of(tmp_path / "model.onnx").run(None, {"X": X})
    assert np.array_equal(labels, model.predict(X)) and labels.dtype == bool
    assert np.array_equal(chances, model.predict_proba(X))


def test_without_a_spread_there_is_only_the_prediction(tmp_path):
    model = cases.quick("Boost", n_estimators=3, spread=False).fit(X, X[:, 0])
    model.to_onnx(tmp_path / "model.onnx")
    assert [own.name for own in session_of(tmp_path / "model.onnx").get_outputs()] == ["prediction"]
