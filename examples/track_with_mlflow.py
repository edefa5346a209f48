"""Log a model to MLflow as tabdet's own file, load it again, and get the same bits."""

import os
import tempfile
from importlib.metadata import requires
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads this as it is imported.
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # A plain folder needs no database.

import mlflow
import numpy as np
from sklearn.datasets import load_diabetes

import tabdet

# MLflow imports this module to load the model, so no pickle is involved.
LOADER = "import tabdet\n\n\ndef _load_pyfunc(path):\n    return tabdet.load(path)\n"
# MLflow would infer `tabdet==...`, which is another project on PyPI. So tabdet's source goes into
# the model, and only its dependencies are required.
NEEDS = [each for each in requires("tabdet") if "extra ==" not in each]

X, y = load_diabetes(return_X_y=True, as_frame=True)
model = tabdet.BoostRegressor(learning_rate=0.2, n_pairs=0, n_members=1, verbose=0).fit(X, y)

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    mlflow.set_tracking_uri((folder / "runs").as_uri())
    mlflow.set_experiment("diabetes")
    model.save(folder / "model.tabdet")
    (folder / "tabdet_loader.py").write_text(LOADER)
    with mlflow.start_run(tags={"fingerprint": model.fingerprint_}):
        mlflow.log_params(model.settings_)
        mlflow.log_metrics(model.validation_scores_)
        logged = mlflow.pyfunc.log_model(
            name="model",
            loader_module="tabdet_loader",
            data_path=str(folder / "model.tabdet"),
            code_paths=[str(folder / "tabdet_loader.py"), *tabdet.__path__],
            pip_requirements=NEEDS,
        )

    loaded = mlflow.pyfunc.load_model(logged.model_uri)
    assert np.array_equal(loaded.predict(X), model.predict(X))
    print("The predictions are equal. The model requires:")
    print(Path(mlflow.pyfunc.get_model_dependencies(logged.model_uri)).read_text())
