# Options go in ARGS:  make run ARGS="-m model.gguf --port 8080"
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
BUNDLE := build/bundle.tar.xz
CPP_FILES := $(shell find kernels tests/kernels -name "*.cpp" -o -name "*.h" -o -name "*.cu" -o -name "*.cuh")

.PHONY: run test test-vulkan lint bench bench-agent bench-kernels bench-planner bench-inputs bench-overhead bench-gpu parity soak head phrases docs setup setup-train dist bundle setup-offline

run: $(INSTALLED)
	@exec $(BIN)/paceline serve $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# ggml hides a software driver unless it is named. Named twice, it makes two GPUs.
GGML_VK_VISIBLE_DEVICES ?= 0,0
test-vulkan: $(INSTALLED) $(BUNDLE)
	@BACK_END=vulkan scripts/build-llama-cpp >/dev/null
	LLAMA_CPP_LIB_PATH=$(CURDIR)/build/vulkan/bin GGML_VK_VISIBLE_DEVICES=$(GGML_VK_VISIBLE_DEVICES) \
		$(BIN)/pytest --numprocesses 2 --dist loadgroup --gpu Vulkan tests/device $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

bench: $(INSTALLED)
	@$(BIN)/python -m benchmarks.bench $(ARGS)

bench-agent: $(INSTALLED)
	@$(BIN)/python -m benchmarks.agent $(ARGS)

bench-kernels: $(INSTALLED)
	@OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.kernels $(ARGS)

bench-planner: $(INSTALLED)
	@$(BIN)/python -m benchmarks.planner $(ARGS)

bench-gpu: $(BUNDLE)
	@venv=$$(scripts/setup-offline) && exec $$venv/bin/python -m benchmarks.gpu --back-end $${venv#.venv-} $(ARGS)

bench-inputs: $(INSTALLED)
	@$(BIN)/python -m benchmarks.inputs $(ARGS)

bench-overhead: $(INSTALLED)
	@$(BIN)/python -m benchmarks.overhead $(ARGS)

parity: $(INSTALLED)
	@$(BIN)/python -m benchmarks.parity $(ARGS)

soak: $(INSTALLED)
	@$(BIN)/python -m benchmarks.soak $(ARGS)

head: setup-train
	@$(BIN)/python scripts/train_demo_head.py $(ARGS)

phrases: $(INSTALLED)
	@$(BIN)/python scripts/write_phrases.py $(ARGS)

docs: $(INSTALLED)
	$(BIN)/python -m paceline.cli.reference > docs/flags.md
	$(BIN)/python -m benchmarks.page

setup: $(INSTALLED)

setup-train: $(INSTALLED)
	$(BIN)/pip install --quiet "$$(grep -o 'torch>=[^"]*' pyproject.toml)"

setup-offline: $(BUNDLE)
	@scripts/setup-offline

dist:
	@scripts/make-dist

bundle:
	@$(or $(PYTHON),python3) scripts/make_bundle.py $(BUNDLE) $(ARGS)

$(BUNDLE):
	@$(or $(PYTHON),python3) scripts/make_bundle.py $@

$(INSTALLED): pyproject.toml $(shell find kernels -type f)
	@scripts/setup $(VENV)
	@touch $@
