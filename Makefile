# Each target sets up what it needs: Python packages in .venv, and Verilator and Yosys in the
# user's cache unless PATH has them.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
SOURCE := boards flow hw quant sim
TREE := .mypy_cache/tree

.PHONY: demo quick test lint bench

demo: .venv/base
	$(BIN)/nnef-fpga demo

# The tests that are not marked slow. They need no hardware tool.
quick: .venv/dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto -m "not slow" $(ARGS)

# ARGS goes to pytest: make test ARGS="tests/hw -x". Each core has a worker, so none needs threads.
test: .venv/dev
	$(BIN)/nnef-fpga tools --install
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto $(ARGS)

# mypy cannot follow the editable install, so it reads a tree of links with the installed names.
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(TREE)/nnef_fpga
	for folder in $(SOURCE); do ln -sfn ../../../$$folder $(TREE)/nnef_fpga/$$folder; done
	cd $(TREE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml $(SOURCE:%=nnef_fpga/%)

# ARGS names jobs and steps: make bench ARGS="resnet8 --steps build,simulate"
bench: .venv/bench
	$(BIN)/nnef-fpga tools --install
	$(BIN)/python -m bench $(ARGS)
	$(if $(ARGS),,$(BIN)/python bench/emulate.py --small)

.venv/created:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	touch $@

.venv/base: pyproject.toml constraints.txt .venv/created
	$(INSTALL) --editable .
	touch $@

.venv/dev .venv/bench: .venv/%: pyproject.toml constraints.txt .venv/created
	$(INSTALL) --editable ".[$*]"
	touch $@ .venv/base
