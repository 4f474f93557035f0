PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FRAMEWORKS_VENV ?= .venv-frameworks
# The release that the tests are held to. Any from 2.4 on works: make demo TORCH=torch
TORCH ?= torch==2.13.0

.PHONY: demo gpu-check test test-frameworks lint docs clean

demo: $(VENV)/.demo
	$(BIN)/tracekit collect --no-analyze -- $(BIN)/torchrun --standalone --nproc-per-node 2 examples/ddp.py
	$(BIN)/tracekit analyze profilers/

gpu-check: $(VENV)/.demo
	$(BIN)/python -m benchmarks.gpu_check

# Hundreds of tests start a process. Where Python may not write bytecode, each would compile the source again.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q tracekit collectors app
	$(BIN)/pytest -q -n 2 --dist loadfile

# The jobs run in an environment that has the frameworks and no tracekit, as a user's do.
test-frameworks: $(VENV)/.dev $(FRAMEWORKS_VENV)/.installed
	$(BIN)/python -m compileall -q tracekit collectors
	TRACEKIT_TEST_PYTHON=$(abspath $(FRAMEWORKS_VENV))/bin/python $(BIN)/pytest -q -n 2 --dist loadfile tests/frameworks

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python docs/make_reference.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

BUILD_INPUTS := pyproject.toml setup.py $(wildcard native/*.c native/*.h)

$(VENV)/.demo: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q "$(TORCH)" -e .
	touch $@

$(VENV)/.dev: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q "$(TORCH)" -e ".[dev]"
	touch $@ $(VENV)/.demo

# torch goes first, so that no framework chooses its own.
$(FRAMEWORKS_VENV)/.installed: $(wildcard tests/frameworks/requirements*.txt)
	$(PYTHON) -m venv $(FRAMEWORKS_VENV)
	$(FRAMEWORKS_VENV)/bin/pip install -q "$(TORCH)"
	$(FRAMEWORKS_VENV)/bin/pip install -q "$(TORCH)" -r tests/frameworks/requirements.txt
	$(FRAMEWORKS_VENV)/bin/pip install -q --no-deps -r tests/frameworks/requirements-no-deps.txt
	touch $@

clean:
	rm -rf $(VENV) $(FRAMEWORKS_VENV) build dist *.egg-info tracekit/_native*.so
