# Options go in ARGS:  make run ARGS="-m model.gguf --port 8080"
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
BUNDLE := build/bundle.tar.xz
CONFIGURE := PATH=$(abspath $(BIN)):$$PATH cmake -S . -G Ninja -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE=$(abspath $(BIN))/python
CPP_FILES := $(shell find binding kernels llama tests/kernels -name "*.cpp" -o -name "*.h" -o -name "*.cu" -o -name "*.cuh")

.PHONY: run test test-vulkan lint lint-cpp bench bench-agent bench-kernels bench-planner bench-wide bench-inputs bench-overhead bench-gpu parity soak head phrases docs pin setup setup-train dist bundle setup-offline

run: $(INSTALLED)
	@exec $(BIN)/paceline serve $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# ggml hides a software driver unless it is named. Named twice, it makes two GPUs.
GGML_VK_VISIBLE_DEVICES ?= 0,0
test-vulkan: $(INSTALLED)
	$(CONFIGURE) -B build/test-vulkan -DGGML_VULKAN=ON $(CMAKE_ARGS)
	$(BIN)/cmake --build build/test-vulkan --target ggml-vulkan
	GGML_BACKEND_PATH=$(CURDIR)/build/test-vulkan/bin/libggml-vulkan.so GGML_VK_VISIBLE_DEVICES=$(GGML_VK_VISIBLE_DEVICES) \
		$(BIN)/pytest --numprocesses 2 --dist loadgroup --gpu Vulkan tests/device $(ARGS)

# Compiles our own C++ with GCC and with Clang, and stops at any warning.
lint-cpp: $(INSTALLED)
	@$(BIN)/python scripts/check_warnings.py $(VENV)/engine g++ clang++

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
	@venv=$$(scripts/setup-offline) && PACELINE_LLAMA_SOURCE=$(CURDIR)/build/bundle/source \
		exec $$venv/bin/python -m benchmarks.gpu --back-end $${venv#.venv-} $(ARGS)

bench-wide: $(INSTALLED)
	@$(BIN)/python -m benchmarks.wide $(ARGS)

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

pin: $(INSTALLED)
	$(BIN)/python llama/source.py --pin $(VERSION)
	@$(MAKE) --no-print-directory test

setup: $(INSTALLED)

setup-train: $(INSTALLED)
	$(BIN)/pip install --quiet "$$(grep -o 'torch>=[^"]*' pyproject.toml)"

setup-offline: $(BUNDLE)
	@scripts/setup-offline

dist:
	@scripts/make-dist

bundle:
	@$(or $(PYTHON),python3) -m venv build/bundle-tools
	@build/bundle-tools/bin/pip install --quiet scikit-build-core
	@build/bundle-tools/bin/python -m scripts.make_bundle $(BUNDLE) $(ARGS)

$(BUNDLE):
	@$(MAKE) --no-print-directory bundle ARGS=

# New options are a reason to build again. The build remembers those of CMAKE_ARGS.
OPTIONS := $(CMAKE_ARGS) $(PACELINE_LLAMA_SOURCE)
ifneq ($(strip $(OPTIONS)),)
ifneq ($(strip $(OPTIONS)),$(strip $(shell cat $(INSTALLED) 2>/dev/null)))
.PHONY: $(INSTALLED)
endif
endif

$(INSTALLED): pyproject.toml CMakeLists.txt $(shell find binding kernels llama -type f -not -name '*.pyc')
	@scripts/setup $(VENV)
	@echo '$(OPTIONS)' >$@
