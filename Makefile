PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: help demo test test-all lint gradcheck bench reproduce

help:  ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.base  ## Train one model per task on the built-in digits
	$(BIN)/nntrain fit configs/digits.yaml
	$(BIN)/nntrain fit configs/digits-siamese.yaml
	$(BIN)/nntrain fit configs/numbers.yaml

test: $(VENV)/.with-dev  ## Run the tests; those that require PyTorch or real data are skipped if it is missing
	$(BIN)/python -m pytest -n auto --dist worksteal

test-all: $(VENV)/.with-oracles  ## Install PyTorch and the other reference implementations, then run the tests
	$(MAKE) test

lint: $(VENV)/.with-dev  ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gradcheck: $(VENV)/.base  ## Check the gradients of every layer and loss
	$(BIN)/nntrain gradcheck

bench: $(VENV)/.with-bench  ## Benchmark against PyTorch, JAX, Tesseract and others; ONLY=lenet selects one benchmark
	$(BIN)/python benchmarks/run.py $(ONLY)

reproduce: $(VENV)/.with-onnx  ## Train the configs in configs/ and print their metrics; ONLY=digits selects one
	$(BIN)/python benchmarks/reproduce.py $(ONLY)

# The marker files record what is installed: .base for nntrain, and .with-EXTRA for an extra.
$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.with-%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
