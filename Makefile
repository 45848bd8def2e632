# Requires Python 3.15. uv is installed into .uv/, and everything else into .venv/.
PYTHON ?= python3.15
UV_VERSION = 0.14.1
BIN = .venv/bin
export PATH := $(CURDIR)/.uv/bin:$(PATH)

.PHONY: run test lint docs endurance interop benchmark openapi install

run: install
	$(BIN)/pcaserve serve $(ARGS)

# Three workers keep two cores busy while tests wait for servers. One BLAS thread each avoids oversubscription.
test: install
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/zensical build --clean --strict

endurance interop: install
	$(BIN)/pytest -m $@ $(ARGS)

benchmark: install
	$(BIN)/python -m benchmarks $(ARGS)

openapi: install
	$(BIN)/python -c 'import json; from pcaserve.api.app import create_app; print(json.dumps(create_app().api.openapi(), indent=1))' > openapi/openapi.json
	$(BIN)/python packages/client/generate_schemas.py

install: .venv/installed

# --frozen keeps a package mirror's address out of the lock file. Without bytecode, a start takes three times as long.
.venv/installed: pyproject.toml uv.lock .uv/bin/uv
	.uv/bin/uv sync --frozen --all-extras --compile-bytecode --python $(PYTHON)
	touch $@

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==$(UV_VERSION)
