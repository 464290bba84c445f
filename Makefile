# Options go in ARGS:  make run ARGS="-m model.gguf --port 8080"
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
CPP_FILES := $(shell find kernels tests/kernels -name "*.cpp" -o -name "*.h")

.PHONY: run test lint bench bench-kernels bench-planner bench-gpu parity soak head docs setup

run: $(INSTALLED)
	@exec $(BIN)/paceline serve $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

bench: $(INSTALLED)
	@$(BIN)/python -m benchmarks.bench $(ARGS)

bench-kernels: $(INSTALLED)
	@OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.kernels $(ARGS)

bench-planner: $(INSTALLED)
	@$(BIN)/python -m benchmarks.planner $(ARGS)

bench-gpu:
	@scripts/bench-gpu $(ARGS)

parity: $(INSTALLED)
	@$(BIN)/python -m benchmarks.parity $(ARGS)

soak: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak $(ARGS)

head: $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[train]'
	@PYTHONPATH=scripts $(BIN)/python -m train_head $(ARGS)

docs: $(INSTALLED)
	$(BIN)/python -m paceline.cli.reference > docs/flags.md
	$(BIN)/python -m benchmarks.page

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml $(shell find kernels -type f)
	@scripts/setup $(VENV)
	@touch $@
