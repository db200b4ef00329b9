PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
# Other files of tests import packages that a GPU's machine may lack.
GPU_TESTS = $(shell grep -rlE --include='test_*.py' 'mark.gpu|"gpu"' tests)
IN_PARALLEL = $(shell $(PYTHON) -c "import xdist" 2>/dev/null && echo --numprocesses 4)

.PHONY: demo docs install installed-layout lint test test-all test-gpu test-lowest test-robots

demo: .venv/.base
	$(BIN)/lit-rl fit --config cartpole/qrdqn

install: .venv/.test

test:
	$(MAKE) --jobs 2 lint docs
	$(PYTEST) -m "not exhaustive"

test-all: .venv/.test-all lint docs
	$(PYTEST)

# It installs nothing: $(PYTHON) needs only pytest and the run-time requirements, and gets lit_rl from this checkout.
test-gpu: export PYTHONPATH := $(CURDIR)/build/typed$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu: installed-layout
	@$(PYTHON) -P tests/gpu_ready.py
	$(PYTHON) -P -m pytest $(IN_PARALLEL) -m gpu $(GPU_TESTS)
	$(PYTHON) benchmarks/gpu.py

# In an environment of its own, with every requirement at its lower bound.
test-lowest:
	$(PYTHON) -m venv build/lowest
	sed -nE '/^dependencies/,/^]/s/^ *"([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > build/lowest/constraints.txt
	build/lowest/bin/pip install --quiet --constraint build/lowest/constraints.txt --editable ".[test]"
	build/lowest/bin/pytest --numprocesses 2 --dist worksteal -m "not exhaustive"

# Meta-World pins an older MuJoCo than dm_control takes.
test-robots:
	$(PYTHON) -m venv build/robots
	build/robots/bin/pip install --quiet --constraint constraints.txt torch
	build/robots/bin/pip install --quiet --constraint constraints.txt --editable ".[test,robots]"
	build/robots/bin/pytest --numprocesses 2 tests/cli/test_configs.py tests/envs/test_suites.py -k "metaworld or fetch"

# mypy, import-linter and mkdocstrings do not follow the package-dir mapping, so they read a copy laid out as it is installed.
installed-layout:
	rm -rf build/typed && mkdir -p build/typed
	cp -Rp lit_rl build/typed && cp -Rp callbacks configs build/typed/lit_rl

docs: .venv/.test installed-layout
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: .venv/.test installed-layout
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache lit_rl
	cd build/typed && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

.venv/.test .venv/.test-all: .venv/.%: .venv/.base
	$(PIP) --editable ".[$*]"
	touch $@
