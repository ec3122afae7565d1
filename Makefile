BIN := .venv/bin
UV := $(BIN)/uv

# TORCH=cpu installs PyTorch without CUDA. The value is passed to uv's --torch-backend.
TORCH_OPTION := $(if $(TORCH),--torch-backend $(TORCH))
export UV_COMPILE_BYTECODE ?= 1

.PHONY: setup run test pytest lint test-install bench pins

setup: .venv/installed

# An existing environment is replaced only if it has another Python version.
.venv/created: .python-version
	@PYTHON=$(BIN)/python sh scripts/find_python.sh >/dev/null 2>&1 || \
		{ python=$$(PYTHON="$(PYTHON)" sh scripts/find_python.sh) && set -x && "$$python" -m venv --clear .venv; }
	test -x $(UV) || { $(BIN)/python -m ensurepip >/dev/null && \
		$(BIN)/python -m pip install --quiet --constraint constraints.txt uv; }
	touch $@

# Only the project itself is built, so no compiler is needed.
.venv/installed: .venv/created pyproject.toml constraints.txt
	$(UV) pip install --python $(BIN)/python $(TORCH_OPTION) --only-binary :all: --constraint constraints.txt --editable ".[dev]"
	touch $@

run: setup
	$(BIN)/python -m app $(ARGS)

test: setup
	$(MAKE) --jobs 2 --keep-going lint pytest

# The tests start hundreds of interpreters, which should not each compile the same modules.
pytest: setup
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Only the linter of the scripts needs Node.js.
node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund

lint: setup node_modules/.package-lock.json
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p rlvisitor
	$(BIN)/lint-imports

# Installs the package with today's releases of its dependencies in place of the pins. Needs a package index.
test-install: setup
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -m network tests/test_installation.py $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

# Moves every pin to its latest release.
pins: .venv/created
	$(UV) pip compile pyproject.toml --quiet --all-extras --universal --upgrade --no-annotate \
		--custom-compile-command "make pins" --output-file constraints.txt
