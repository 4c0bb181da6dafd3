PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
PYTEST := $(BIN)/python -m pytest
APT_INSTALL := tests/systems/batch/install
CONDA_INSTALL := $(BIN)/python scripts/install_from_conda.py
GENERATED := client/watchbill/v1 client/watchbill/runner/v1 server/watchbill_server/records \
	server/watchbill_server/xds

# The tests start thousands of Python processes, which would each compile the source afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-manual install-manual lint docs reference protos check-protos surface etcd bytecode clean

demo: .venv/.server
	$(BIN)/watchbill demo

# More workers than cores, since many tests wait for timers.
test: .venv/.dev etcd
	$(PYTEST) -n 6 --dist worksteal -m 'not manual'

test-manual: install-manual
	$(PYTEST) -n 3 --dist worksteal -m manual

install-manual: .venv/.dev etcd

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf breaking --against tests/release/protos.binpb
	$(BIN)/buf format --diff --exit-code

# To read the site: python3 -m http.server --bind 127.0.0.1 --directory build/site
docs: .venv/.docs
	$(BIN)/python -m scripts.reference --check
	$(BIN)/mkdocs build

reference: .venv/.docs
	$(BIN)/python -m scripts.reference

protos: .envs/protos/.ready
	scripts/generate-protos .envs/protos/bin .

check-protos: .envs/protos/.ready
	rm -rf build/protos
	scripts/generate-protos .envs/protos/bin build/protos
	for folder in $(GENERATED); do diff -r -x __init__.py -x __pycache__ $$folder build/protos/$$folder || exit; done

# Whatever this adds must stay in every later release.
surface: .venv/.dev
	$(BIN)/buf breaking --against tests/release/protos.binpb
	$(BIN)/buf build --exclude-source-info --output tests/release/protos.binpb
	$(BIN)/python -m tests.release.surface

clean:
	rm -rf .venv .envs build

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.server: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[server]'
	touch $@

.venv/.dev: .venv/.server
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[kubernetes,yarn]' --group dev
	touch $@

.venv/.docs: .venv/.dev
	$(UV) pip install --quiet --python $(BIN)/python --group docs
	touch $@

.envs/protos/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python .envs/protos
	$(UV) pip install --quiet --python .envs/protos/bin/python --group protos
	touch $@

.envs/python3.%/.ready: | .venv/.server
	$(CONDA_INSTALL) $(@D) 'python 3.$*.*'
	touch $@

# Ahead of the tests, since some run where nothing can be fetched.
etcd: .venv/.server
	$(BIN)/python -c 'from watchbill_server.store.etcd.binary import installed_etcd; installed_etcd()'

# For tests that run as another user, who cannot write the bytecode caches.
bytecode: .venv/.server
	$(BIN)/python -m compileall -q client server

# Each system's tests bring their own targets, install-<system> and test-<system>.
include $(wildcard tests/systems/*/rules.mk benchmarks/rules.mk)
