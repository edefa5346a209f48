PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests and benchmarks start many interpreters, and each would compile torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test gpu web lint docs benchmark

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

quick: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not slow"

test: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist loadgroup

# The peers are optional. XGBoost's own NCCL could overwrite torch's.
gpu: $(VENV)/installed
	-$(BIN)/python -m pip install --quiet --no-deps xgboost pytorch-tabnet
	$(BIN)/python -m tabdet.verify.report --tests

web: $(VENV)/installed
	npm install --silent --prefix $(VENV) onnxruntime-web
	NODE_PATH=$(VENV)/node_modules $(BIN)/python -m pytest tests/export -k webassembly

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env -c docs -d build/doctrees . build/site

benchmark: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python benchmarks/speed.py

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0 --editable ".[dev,docs]"
	touch $@
