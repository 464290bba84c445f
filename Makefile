# Options go in ARGS:  make run ARGS="-m model.gguf --port 8080"
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

.PHONY: run test lint bench bench-kernels bench-gpu parity soak head docs setup

run: $(INSTALLED)
	@exec $(BIN)/paceline serve $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	@$(BIN)/python -m paceline.bench $(ARGS)

bench-kernels: $(INSTALLED)
	@OPENBLAS_NUM_THREADS=1 $(BIN)/python -m paceline.bench.kernels $(ARGS)

bench-gpu:
	@scripts/bench-gpu $(ARGS)

parity: $(INSTALLED)
	@$(BIN)/python -m paceline.bench.parity $(ARGS)

soak: $(INSTALLED)
	@$(BIN)/python -m paceline.bench.soak $(ARGS)

head: $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[train]'
	@PYTHONPATH=scripts $(BIN)/python -m train_head $(ARGS)

docs: $(INSTALLED)
	$(BIN)/python -m paceline.cli.reference > docs/flags.md
	$(BIN)/python scripts/benchmarks_page.py

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml $(shell find kernels -type f)
	@scripts/setup $(VENV)
	@touch $@
