PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TORCH := 2.13.0
# One more than two cores, since tests often wait on a server.
WORKERS ?= 3

# Tests start hundreds of processes, and without cached bytecode each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-long lint format bench screenshot recordings migration pins

run: $(VENV)/.server  ## Serve the dashboard with demo runs; ARGS replaces --demo
	$(BIN)/stepwatch serve $(or $(ARGS),--demo)

test: $(VENV)/.dev  ## The quick suite; ARGS goes to pytest
	$(BIN)/pytest -n $(WORKERS) --dist loadfile $(ARGS)

test-long: $(VENV)/.dev  ## Every scenario on three seeds, and the long fault suite
	$(BIN)/pytest -n $(WORKERS) -m long --timeout 3600 $(ARGS)

lint: $(VENV)/.dev node_modules/.package-lock.json
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npm run --silent check

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.dev  ## Stepwatch beside its peers; ARGS picks the measures
	$(BIN)/python -m benchmarks $(ARGS)

screenshot: $(VENV)/.dev
	$(BIN)/python -m benchmarks.screenshot
	TUTORIAL_PICTURES=docs/tutorial $(BIN)/pytest -m long tests/browser/test_tutorial.py

recordings: $(VENV)/.dev
	$(BIN)/python -m stepwatch.demo.record

migration: $(VENV)/.dev  ## Draft a migration from the tables: make migration ID=0004 NAME="What it adds"
	scratch=$$(mktemp -d) && $(BIN)/alembic -x db=$$scratch/draft.db upgrade head && \
	$(BIN)/alembic -x db=$$scratch/draft.db revision --autogenerate --rev-id $(ID) -m "$(NAME)"

pins:  ## Pin what the environment holds now, after upgrading and testing
	$(BIN)/python -m pip freeze --exclude-editable --exclude torch --exclude uv > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[server]'
	touch $@

# On Linux, plain `torch` is a CUDA build of several gigabytes, which the tests do not need.
$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
ifeq ($(shell uname -s),Linux)
	$(BIN)/python -c 'import torch' 2>/dev/null || $(PIP) --no-deps 'torch==$(TORCH)+cpu' 2>/dev/null || \
	$(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu 'torch==$(TORCH)+cpu'
endif
	$(PIP) --constraint constraints.txt --editable '.[dev]' 'torch==$(TORCH)'
	touch $@ $(VENV)/.server

node_modules/.package-lock.json: package-lock.json
	npm ci --silent
