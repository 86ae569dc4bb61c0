# Each target does its own set-up: Debian packages, then a virtual environment, then the build.

BUILD ?= build
VENV ?= .venv
PYTHON ?= python3
SHARED := ../shared

BUILD_PACKAGES := g++ cmake ninja-build pkg-config libfmt-dev libhwy-dev flatbuffers-compiler libflatbuffers-dev \
  libprotozero-dev libcli11-dev nlohmann-json3-dev libstb-dev libjpeg62-turbo-dev libexif-dev libsndfile1-dev \
  libminizip-dev zlib1g-dev
OPENCL_PACKAGES := opencl-clhpp-headers ocl-icd-opencl-dev
PYTHON_PACKAGES := python3-dev python3-venv
TEST_PACKAGES := ccache libgtest-dev libgmock-dev pocl-opencl-icd oclgrind
ARM_PACKAGES := g++-aarch64-linux-gnu qemu-user
LINT_PACKAGES := git clang-format-19 clang-tidy-19

ARM64 := $(CURDIR)/build/arm64
# With paths relative to this, ccache serves a build of a copy of the tree, such as pip makes.
export CCACHE_BASEDIR ?= $(CURDIR)

WITH_TOOLS := PATH="$(abspath $(VENV))/bin:$$PATH"
WITH_ULNA := PYTHONPATH=$(abspath $(BUILD))/python $(VENV)/bin/python
CPP_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h'))

.PHONY: run build test build-arm test-arm test-arm-quick test-large test-ray armnn-files lint format packages clean
.PHONY: bench bench-suite bench-page bench-untuned bench-scenarios bench-converted bench-operators bench-opencl
.PHONY: dist dist-arm test-dist test-dist-arm test-clang
.NOTPARALLEL:

run: packages | $(BUILD)/build.ninja
	cmake --build $(BUILD) --target ulna_cli
	$(BUILD)/ulna run examples/digits/digits.onnx examples/digits/seven.png --labels examples/digits/labels.txt

build: $(VENV)/tests.installed
	@tools/install-packages $(TEST_PACKAGES)
	cmake -GNinja -B $(BUILD) -DULNA_PYTHON=ON -DULNA_TESTS=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python $(CMAKE_FLAGS)
	cmake --build $(BUILD)

test: build
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(shell nproc)
	$(WITH_ULNA) -m pytest -q
ifeq ($(wildcard $(SHARED)/check.py),)
	@echo "Skipped the public models and the ONNX conformance tests: $(SHARED) is not there."
else
	$(WITH_ULNA) $(SHARED)/check.py $(SHARED)/models $(SHARED)/cases $(SHARED)/armnn
	$(WITH_ULNA) $(SHARED)/onnx_conformance.py --need 1450
endif

build-arm: packages
	@tools/install-packages $(ARM_PACKAGES)
	cmake --preset aarch64 $(CMAKE_FLAGS)
	cmake --build --preset aarch64

test-arm: build build-arm
	@tools/install-packages llvm-19
	cmake --build build/aarch64 --target backends_test ops_test acl_test
	tools/test-emulated $(BUILD) build/aarch64
	$(VENV)/bin/python -m pytest -q tests/arm

test-arm-quick: build
	@tools/install-packages $(ARM_PACKAGES)
	cmake --preset aarch64 -B build/aarch64-quick -DULNA_QUICK=ON $(CMAKE_FLAGS)
	cmake --build build/aarch64-quick --target backends_test ops_test acl_test
	ULNA_TRIALS=3 tools/test-emulated $(BUILD) build/aarch64-quick

test-large: build
	ULNA_TEST_LARGE=1 $(WITH_ULNA) -m pytest -q tests/python/test_safety.py -k over_2_gb

test-ray: build $(VENV)/tests/ray.installed
	$(WITH_ULNA) -m pytest -q tests/ray

armnn-files:
	@tools/install-packages g++ xz-utils
	tests/armnn/generate $(BUILD)/armnn

dist: $(VENV)/packaging.installed | $(BUILD)/build.ninja
	@tools/install-packages file
	cmake -B $(BUILD) -DULNA_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python $(CMAKE_FLAGS)
	cmake --build $(BUILD) --target ulna_installed
	$(call pack,$(BUILD))

dist-arm: $(VENV)/packaging.installed $(ARM64)/python/ready
	@tools/install-packages file $(ARM_PACKAGES)
	cmake --preset aarch64 -DULNA_PYTHON=ON -DPython_EXECUTABLE=$(ARM64)/python/run \
	  -DPython_INCLUDE_DIR=$(ARM64)/python/usr/include/python3.11 $(CMAKE_FLAGS)
	cmake --build --preset aarch64 --target ulna_installed
	$(call pack,build/aarch64,$(ARM64)/sound)

# Makes a .deb and a wheel from a build folder. A cross build adds where the libraries to bundle lie.
define pack
cpack --config $1/CPackConfig.cmake -B $1/deb
mkdir -p dist && mv $1/deb/*.deb dist
$(WITH_TOOLS) packaging/make-wheel $1 dist $2
endef

test-dist: $(VENV)/tests.installed dist
	@tools/install-packages git
	CMAKE_ARGS="$(CMAKE_FLAGS)" $(VENV)/bin/python -m pytest -q tests/packages -k 'not cross'

test-dist-arm: $(VENV)/tests.installed dist-arm
	$(VENV)/bin/python -m pytest -q tests/packages -k cross

test-clang: $(VENV)/tests.installed
	@tools/install-packages clang-19 $(TEST_PACKAGES)
	CC=clang-19 CXX=clang++-19 cmake -GNinja -B $(BUILD)/clang -DCMAKE_BUILD_TYPE=None -DULNA_QUICK=ON -DULNA_WERROR=ON \
	  -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	cmake --build $(BUILD)/clang
	@# That test asks whether the random graphs reach every guard, and those that g++ draws do.
	GTEST_FILTER=-Guards.AreEachMissedWhenSwitchedOff ULNA_TRIALS=$(TRIALS) \
	  ctest --test-dir $(BUILD)/clang --exclude-regex oclgrind --output-on-failure --parallel $(shell nproc)

bench: build $(VENV)/bench.installed
	$(WITH_ULNA) bench/race.py $(ARGS)

bench-suite: build $(VENV)/bench.installed $(BUILD)/suite/main.built
	$(WITH_ULNA) bench/race.py $(BUILD)/suite/float32 $(BUILD)/suite/int8 $(ARGS)

bench-untuned: build $(VENV)/bench.installed $(BUILD)/suite/untuned.built
	$(WITH_ULNA) bench/race.py $(BUILD)/suite/untuned $(ARGS)

bench-scenarios: build $(VENV)/bench.installed $(BUILD)/suite/scenarios.built
	PATH="$(abspath $(BUILD)):$$PATH" $(WITH_ULNA) bench/scenarios.py $(BUILD)/suite/scenarios --page docs/speed.md $(ARGS)

bench-converted: build $(VENV)/bench.installed $(BUILD)/suite/main.built
	@# Their dependencies, PyTorch among them, are for parts that the race does not use.
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps ncnn pnnx MNN
	$(WITH_ULNA) bench/race.py $(BUILD)/suite/float32 $(BUILD)/suite/int8 --also ncnn,MNN $(ARGS)

bench-operators: build $(VENV)/bench.installed
	$(VENV)/bin/python bench/operators.py $(BUILD)/operators
	$(WITH_ULNA) bench/race.py $(BUILD)/operators/* --seconds 0.2 --starts 1 $(ARGS)

bench-page: build $(VENV)/bench.installed $(BUILD)/suite/main.built
	$(WITH_ULNA) bench/race.py $(SHARED)/models --also avx2 --seconds 0.15 --starts 1 --json $(BUILD)/real.json $(ARGS)
	$(WITH_ULNA) bench/race.py $(BUILD)/suite/int8 --also avx2 --seconds 0.3 --json $(BUILD)/int8.json $(ARGS)
	$(WITH_ULNA) bench/race.py $(BUILD)/suite/float32 --also fast,bf16,avx2 --seconds 0.3 --json $(BUILD)/float32.json $(ARGS)
	$(VENV)/bin/python bench/summary.py $(BUILD)/real.json $(BUILD)/int8.json $(BUILD)/float32.json docs/speed.md

bench-opencl: build $(VENV)/bench.installed
	@tools/install-packages libclblast1
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check 'opencv-python-headless<5'
	$(WITH_ULNA) bench/opencl.py $(ARGS)

lint: build $(VENV)/.ci.installed
	@tools/install-packages $(LINT_PACKAGES)
	@clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/ruff check
	$(VENV)/bin/mypy
	@# clang refuses a scheduling flag that only g++ has.
	@mkdir -p $(BUILD)/lint && sed 's/ -fsched-pressure//' $(BUILD)/compile_commands.json > $(BUILD)/lint/compile_commands.json
	@run-clang-tidy-19 -quiet -p $(BUILD)/lint $(addprefix ^$(CURDIR)/,$(filter %.cpp,$(CPP_FILES)))

format: $(VENV)/.ci.installed
	@tools/install-packages $(LINT_PACKAGES)
	@clang-format-19 -i $(CPP_FILES)
	$(VENV)/bin/ruff format

packages:
	@tools/install-packages $(BUILD_PACKAGES) $(OPENCL_PACKAGES)

clean:
	rm -rf $(BUILD) $(VENV) dist

# The command alone needs no Python.
$(BUILD)/build.ninja: | packages
	cmake -GNinja -B $(BUILD) -DULNA_PYTHON=OFF -DULNA_TESTS=OFF $(CMAKE_FLAGS)

$(VENV)/bin/python: | packages
	@tools/install-packages $(PYTHON_PACKAGES)
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: %/requirements.txt | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@mkdir -p $(@D) && touch $@

# One at a time, since a peer may have no wheel for this machine. The race leaves that one out.
$(VENV)/bench.installed: bench/requirements.txt | $(VENV)/bin/python
	-xargs -n 1 $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check <$< && touch $@

$(BUILD)/suite/%.built: bench/suite.py $(wildcard bench/networks/*.py) | $(VENV)/bench.installed
	$(VENV)/bin/python bench/suite.py $(@D) --group $*
	@touch $@

$(ARM64)/python/ready: | $(VENV)/bin/python
	packaging/fetch-arm64 $(ARM64)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --upgrade --no-compile --only-binary :all: \
	  --platform manylinux_2_28_aarch64 --python-version 3.11 --target $(@D)/usr/lib/python3/dist-packages \
	  'nanobind>=3.1,<4' numpy
	@touch $@
