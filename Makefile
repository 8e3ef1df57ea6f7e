# Every target does its own set-up, in .venv and build/.

PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
BUILD := build/wheel
REFERENCE := build/reference
JOBS ?= $(shell nproc)
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
# NVIDIA's libraries are a large download, so they are installed only beside its driver.
EXTRAS ?= $(shell command -v nvidia-smi > /dev/null && echo lm,cuda || echo lm)
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

CXX_FILES = $(shell find include src python/src tests bench examples -name '*.cpp' -o -name '*.h' -o -name '*.cuh')
PYTEST = $(MLX) $(BIN)/pytest -q -n $(JOBS) --dist loadfile -p no:schemathesis
INSTRUCTION_SETS = $(BIN)/python -c 'import brazen.core as mx; print(mx.device_info(mx.cpu)["instruction_sets"])'
EMULATED_TESTS ?= tests/ops/test_vector_math.py tests/quant/test_matmul.py tests/quant/test_tuning.py
# The tests of the kernels, less those of code that is the same at every level.
KERNEL_TESTS = tests/harness tests/ops tests/quant --ignore-glob=tests/quant/test_encode_* \
	$(foreach name,indexing linalg,--ignore=tests/ops/test_$(name).py)
# The levels that override only quantized products, and what tests those.
PRODUCT_LEVELS = avxvnni i8mm
PRODUCT_TESTS = tests/quant/test_matmul.py tests/quant/test_outliers.py tests/quant/test_tuning.py
DEVICE ?= cpu
MLX = BRAZEN_MLX_PYTHON=$(CURDIR)/$(REFERENCE)/bin/python
TORCH = BRAZEN_TORCH_PYTHON=$(or $(BRAZEN_TORCH_PYTHON),$(CURDIR)/build/torch/bin/python)
SIMULATED = BRAZEN_DEVICE=gpu BRAZEN_CUDA_LIBRARIES=$(CURDIR)/$(BUILD)/simulator \
	BRAZEN_CACHE_DIR=$(CURDIR)/build/simulator-cache $(PYTEST)

.PHONY: demo install test test-skipped test-slow test-arm sanitize sanitize-quick peers fuzz clean
.PHONY: lint lint-python lint-cpp format
.PHONY: test-gpu sanitize-gpu test-simulated test-kernels bench-gpu
.PHONY: bench bench-lm bench-formats bench-ops bench-lora bench-files bench-collectives
.PHONY: bench-models bench-serve bench-quick bench-report
.NOTPARALLEL:

demo: install
	$(BIN)/brazen info
	$(BIN)/brazen generate --model $(MODEL) --bits 4 --max-tokens 100 "What is the capital of France?"

# Rebuilds what changed, and installs the package as a user would get it.
install: $(VENV)/.build
	$(BIN)/pip install --quiet --no-compile --no-build-isolation --config-settings build-dir=$(BUILD) \
		--config-settings cmake.define.BRAZEN_TESTS=$(if $(filter test test-% lint lint-python bench bench-quick bench-collectives,$(MAKECMDGOALS)),ON,OFF) '.[$(EXTRAS)]'

# The C++ examples, and the tests that need GoogleTest or SIMDe if those were found.
define cpp_and_emulated_tests
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure
	if [ -f $(BUILD)/emulated/libbrazen.so ]; then export LD_LIBRARY_PATH=$(CURDIR)/$(BUILD)/emulated; \
		for isa in $$($(INSTRUCTION_SETS) | sed $(foreach isa,portable avx2 $(PRODUCT_LEVELS),-e s/$(isa)//)); do \
			echo "On emulated $$isa:"; BRAZEN_ISA=$$isa $(PYTEST) -p no:cacheprovider $(EMULATED_TESTS) || exit; \
		done; \
	fi
endef

# The kernels' tests run again on each lower instruction set.
test test-skipped: export BRAZEN_DEVICE = cpu
test: install $(VENV)/.test $(REFERENCE)/.ready
	$(cpp_and_emulated_tests)
	for isa in $$($(INSTRUCTION_SETS) | sed 's/[^ ]*$$//'); do \
		case "$(PRODUCT_LEVELS)" in *$$isa*) tests="$(PRODUCT_TESTS)";; *) tests="$(KERNEL_TESTS)";; esac; \
		echo "On $$isa:"; BRAZEN_ISA=$$isa $(PYTEST) $$tests || exit; \
	done
	$(PYTEST)

# What the last `make test` left out for want of an optional package.
test-skipped: install $(VENV)/.test $(REFERENCE)/.ready
	$(cpp_and_emulated_tests)
	$(PYTEST) --last-skipped

test-slow: export BRAZEN_DEVICE = cpu
test-slow: install $(VENV)/.test $(REFERENCE)/.ready
	$(PYTEST) --slow -m slow

# The C++ tests on 64-bit Arm's own instructions. Needs g++-aarch64-linux-gnu and qemu-user.
test-arm: $(VENV)/.build
	cmake -B build/arm -G Ninja --toolchain tests/emulation/aarch64.cmake -DBRAZEN_TESTS=ON -DBRAZEN_CUDA=OFF
	cmake --build build/arm --target brazen_tests
	for run in "QEMU_CPU=max BRAZEN_ISA=i8mm" "QEMU_CPU=neoverse-n1 BRAZEN_ISA=neon" QEMU_CPU=cortex-a72; do \
		env $$run ctest --test-dir build/arm --output-on-failure --no-tests=error -R '^library$$' || exit; \
	done

# The C++ tests under AddressSanitizer with UndefinedBehaviorSanitizer, and under ThreadSanitizer.
sanitize: $(VENV)/.build
	tests/sanitize.sh

# The first two of those, on a build that takes a fraction of the time.
sanitize-quick: $(VENV)/.build
	tests/sanitize.sh quick

test-gpu: install $(VENV)/.test $(REFERENCE)/.ready
	$(MLX) tests/cuda/run.sh test $(JOBS)

sanitize-gpu: install $(VENV)/.test
	tests/cuda/run.sh sanitize $(JOBS)

test-simulated: install $(VENV)/.test
	$(SIMULATED) tests/cuda --exact-allocations -m 'not large and not alone and not no_gpu'

# Every GPU kernel on the simulator, in a few minutes.
test-kernels: install $(VENV)/.test
	tests/cuda/run.sh simulate $(JOBS)

lint: lint-python lint-cpp

lint-python: install $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	cp -r $(BUILD)/package/brazen/core python/brazen/
	$(BIN)/mypy

# It needs only a build's flags, so it can run beside the other targets.
lint-cpp: $(VENV)/.build $(VENV)/.lint
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/cmake -B build/lint -G Ninja -DBRAZEN_PYTHON=ON -DBRAZEN_TESTS=ON -DPython_EXECUTABLE=$(BIN)/python > /dev/null
	$(BIN)/python cmake/tidy.py build/lint $(JOBS) $(filter %.cpp,$(CXX_FILES))

format: $(VENV)/.lint
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# Run these on an idle machine, one at a time.
bench: bench-lm bench-serve bench-models bench-formats bench-ops bench-lora bench-files bench-collectives

bench-lm: install $(VENV)/.test $(REFERENCE)/.ready
	$(BIN)/python bench/lm.py --long
	$(BIN)/python bench/lm_overheads.py
	$(MLX) $(BIN)/python bench/lm_wheel.py

bench-models: install
	$(BIN)/python bench/families.py $(DEVICE)
	$(BIN)/python bench/architectures.py $(DEVICE)

bench-serve: install $(VENV)/.test
	$(BIN)/python bench/serve.py $(DEVICE)

bench-formats bench-files: bench-%: install $(VENV)/.test
	$(BIN)/python bench/$*.py

bench-collectives: install $(REFERENCE)/.ready
	$(MLX) $(BIN)/python bench/collectives.py

bench-ops bench-lora: bench-%: install $(VENV)/.test $(if $(BRAZEN_TORCH_PYTHON),,build/torch/.ready)
	$(TORCH) $(BIN)/python bench/$*.py

# PyTorch shares the process here.
bench-gpu: install $(VENV)/.test $(VENV)/.torch
	$(BIN)/python bench/gpu

# The time limit is for a machine that has made the models and llama.cpp before, so it is lifted.
bench-quick: install $(VENV)/.test $(if $(filter gpu,$(DEVICE)),$(VENV)/.torch,$(REFERENCE)/.ready $(if $(BRAZEN_TORCH_PYTHON),,build/torch/.ready))
	$(MLX) $(TORCH) $(BIN)/python bench/quick.py $(DEVICE) --seconds 7200 $(if $(MACHINE),--machine "$$MACHINE")

bench-report: $(VENV)/.charts
	mkdir -p build/bench
	$(BIN)/python bench/report.py build/bench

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

$(VENV)/.build $(VENV)/.test $(VENV)/.lint $(VENV)/.torch $(VENV)/.charts: $(VENV)/.%: $(VENV)/.created pyproject.toml
	$(BIN)/pip install --quiet --no-compile --group $*
	touch $@

$(REFERENCE)/.ready build/torch/.ready: build/%/.ready: pyproject.toml
	$(call create_environment,build/$*)
	build/$*/bin/pip install --quiet --no-compile --group $*
	touch $@
