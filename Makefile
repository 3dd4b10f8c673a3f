# Every target sets up what it needs, in .venv.
# On Linux, torch brings about 5 GB of CUDA libraries. To skip them: make demo TORCH_INDEX=<a CPU-only index>
PYTHON ?= $(firstword $(foreach v,3.11 3.12 3.13 3,$(shell command -v python$(v))))
TORCH_INDEX ?=
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo ablation test test-slow test-engines lint conf docs install benchmarks

demo: install
	$(BIN)/python -m hhsae_lightning +experiment=demo $(ARGS)

# The paper's Table 1 with and without the context path. It is SIMULATED without ARGS=data.root=DIR.
ablation: install
	$(BIN)/python -m hhsae_lightning -m +experiment=ieee_zero_shot ablation=full,no_l0 hydra/launcher=joblib hydra.launcher.n_jobs=2 $(ARGS)

test: .venv/dev
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# The long tests: imbalanced-learn's checks, the paper's experiments, sweeps, and others that fit whole models.
test-slow: .venv/dev
	$(BIN)/python -m pytest -n 2 -m slow $(ARGS)

# Spark, ZetaSQL for BigQuery's dialect, and the public tables on every engine. Needs Java 17 and PostgreSQL's server programs.
test-engines: .venv/dev
	$(PIP) --editable '.[spark]' zetasql
	$(BIN)/python -m pytest -m engines tests/export $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After a default has changed in a settings class.
conf: install
	$(BIN)/python tests/write_conf.py

# After a public docstring, a setting or storage/outputs.py has changed.
docs: install
	$(BIN)/python tests/write_api.py
	$(BIN)/python tests/write_reference.py

install: .venv/installed

benchmarks: install
	$(PIP) --editable '.[benchmarks]'

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(PIP) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/installed
	$(PIP) --editable '.[dev,onnx,optuna,tensorboard,text]'
	touch $@
