# These need only Python 3.15 and make. Everything is installed in this directory, except R, in ~/.cache.
PYTHON ?= python3.15
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: setup demo test faults site bench

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv==0.14.*"

setup: $(UV)
	$(UV) sync --locked --quiet --python $(PYTHON)
	$(BIN)/cleverly r install

demo: setup
	$(BIN)/cleverly run point-tmle --out scratch --fresh

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal
	$(BIN)/cleverly report --check
	$(BIN)/cleverly gate --quick --quiet

faults: setup
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.faults

site: setup
	$(BIN)/cleverly site

bench: setup
	$(BIN)/python tests/benchmarks/run.py $(if $(PEER),--peer $(PEER))
	$(BIN)/python tests/benchmarks/harness.py
