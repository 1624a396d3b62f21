PYTHON ?= python3
BIN = .venv/bin

.PHONY: setup quick probe check test release lint docs

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tokwm-jax needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Each continues where it stopped. Pass more through ARGS, as in: make quick ARGS="--workdir runs/mine"
quick probe: setup
	$(BIN)/python -m experiments.continual --config $@ $(ARGS)

# For every edit: the lint, and the tests that train nothing.
check: lint
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not slow and not release" $(ARGS)

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not release" $(ARGS)

# Before a release: everything, with the tests that learn a game or chain several whole runs.
release: lint test
	$(BIN)/python -m pytest --numprocesses 2 -m release $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rewrites the tables that come from the code and from experiments/results.
docs: setup
	$(BIN)/python -m experiments.document
