# Every target does its own set-up, in .venv and build/.

PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
BUILD := build/wheel
REFERENCE := build/reference
JOBS ?= $(shell nproc)
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

CXX_FILES = $(shell find include src python/src tests bench examples -name '*.cpp' -o -name '*.h' -o -name '*.cuh')
PYTEST = BRAZEN_MLX_PYTHON=$(CURDIR)/$(REFERENCE)/bin/python $(BIN)/pytest -q -n $(JOBS) --dist loadfile
SIMULATED = BRAZEN_DEVICE=gpu BRAZEN_CUDA_LIBRARIES=$(CURDIR)/$(BUILD)/simulator \
	BRAZEN_CACHE_DIR=$(CURDIR)/build/simulator-cache $(PYTEST)

.PHONY: demo install test test-slow lint format peers fuzz clean
.PHONY: test-gpu sanitize-gpu test-simulated bench-gpu
.PHONY: bench bench-lm bench-formats bench-ops bench-lora bench-files bench-collectives
.NOTPARALLEL:

demo: install
	$(BIN)/brazen info
	$(BIN)/brazen generate --model $(MODEL) --bits 4 --max-tokens 100 "What is the capital of France?"

# Rebuilds what changed, and installs the package as a user would get it.
install: $(VENV)/.build
	$(BIN)/pip install --quiet --no-build-isolation --config-settings build-dir=$(BUILD) \
		--config-settings cmake.define.BRAZEN_TESTS=$(if $(filter test test-% lint bench bench-collectives,$(MAKECMDGOALS)),ON,OFF) '.[lm]'

# The kernels' tests run again on each lower instruction set.
test: export BRAZEN_DEVICE = cpu
test: install $(VENV)/.test $(REFERENCE)/.ready
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure
	for isa in $$($(BIN)/python tests/support/lower_instruction_sets.py); do \
		echo "On $$isa:"; BRAZEN_ISA=$$isa $(PYTEST) tests/harness tests/ops tests/quant || exit; \
	done
	$(PYTEST)

test-slow: export BRAZEN_DEVICE = cpu
test-slow: install $(VENV)/.test $(REFERENCE)/.ready
	$(PYTEST) --slow -m slow

test-gpu: install $(VENV)/.test $(REFERENCE)/.ready
	BRAZEN_MLX_PYTHON=$(CURDIR)/$(REFERENCE)/bin/python tests/cuda/run.sh test $(JOBS)

sanitize-gpu: install $(VENV)/.test
	tests/cuda/run.sh sanitize $(JOBS)

test-simulated: install $(VENV)/.test
	$(SIMULATED) tests/cuda --exact-allocations -m 'not large and not alone and not no_gpu'

# clang-tidy cannot read GCC's precompiled headers, and without them it also finds missing includes.
lint: install $(VENV)/.lint
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	cp -r $(BUILD)/package/brazen/core python/brazen/
	$(BIN)/mypy
	mkdir -p build/tidy
	sed -E 's/-include [^ ]*cmake_pch.hxx//' $(BUILD)/compile_commands.json \
		> build/tidy/compile_commands.json
	printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | \
		xargs -P $(JOBS) -n 4 $(BIN)/clang-tidy -p build/tidy --quiet --extra-arg=-w

format: $(VENV)/.lint
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# Run these on an idle machine, one at a time.
bench: bench-lm bench-formats bench-ops bench-lora bench-files bench-collectives

bench-lm: install $(VENV)/.test
	$(BIN)/python bench/lm.py --long

bench-formats bench-files: bench-%: install $(VENV)/.test
	$(BIN)/python bench/$*.py

bench-collectives: install $(REFERENCE)/.ready
	BRAZEN_MLX_PYTHON=$(CURDIR)/$(REFERENCE)/bin/python $(BIN)/python bench/collectives.py

bench-ops bench-lora: bench-%: install $(VENV)/.test $(if $(BRAZEN_TORCH_PYTHON),,build/torch/.ready)
	BRAZEN_TORCH_PYTHON=$(or $(BRAZEN_TORCH_PYTHON),$(CURDIR)/build/torch/bin/python) \
		$(BIN)/python bench/$*.py

# PyTorch shares the process here.
bench-gpu: install $(VENV)/.test $(VENV)/.torch
	$(BIN)/python bench/gpu

# Builds llama.cpp, after which `make test` compares with it too.
peers: $(VENV)/.build
	$(BIN)/python bench/llama_cpp.py

# Ten minutes for each file reader. Needs clang++ with libFuzzer.
fuzz: $(VENV)/.build $(VENV)/.test
	$(BIN)/python tests/fuzz/run.py --jobs $(JOBS)

clean:
	rm -rf $(VENV) build python/brazen/core

# Dependency groups need pip 25.1.
define create_environment
	$(PYTHON) -m venv $(1)
	$(1)/bin/pip install --quiet --upgrade 'pip>=25.1'
endef

$(VENV)/.created:
	$(call create_environment,$(VENV))
	touch $@

$(VENV)/.build $(VENV)/.test $(VENV)/.lint $(VENV)/.torch: $(VENV)/.%: $(VENV)/.created pyproject.toml
	$(BIN)/pip install --quiet --group $*
	touch $@

$(REFERENCE)/.ready build/torch/.ready: build/%/.ready: pyproject.toml
	$(call create_environment,build/$*)
	build/$*/bin/pip install --quiet --group $*
	touch $@
