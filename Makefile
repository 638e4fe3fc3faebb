PYTHON ?= python3
BIN := .venv/bin
BUILD_DOCS := $(BIN)/zensical build --clean --strict

# Many tests start the command, which would otherwise compile its modules on every start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest docs notebook bench system-packages browser databases

demo: .venv/installed
	$(BIN)/duti demo

test: lint pytest

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BUILD_DOCS)

pytest: .venv/installed-test browser databases
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

docs: .venv/installed-docs
	$(BUILD_DOCS)

notebook: .venv/installed-docs
	$(BIN)/jupytext --update --to ipynb docs/model-labels.md

bench: .venv/installed-bench
	$(BIN)/python benchmarks/speed.py

HAS_BROWSER := command -v chromium-headless-shell || command -v chromium || command -v chromium-browser \
	|| command -v google-chrome
HAS_DATABASES := command -v sqlite3 && (command -v initdb || ls /usr/lib/postgresql/*/bin/initdb)

# For root, apt installs whichever is missing. This needs no .venv, so `make -j` runs it beside pip.
system-packages:
	@($(HAS_BROWSER)) >/dev/null || packages=chromium-headless-shell; \
	($(HAS_DATABASES)) >/dev/null 2>&1 || packages="$$packages postgresql sqlite3"; \
	if [ -n "$$packages" ] && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $$packages || true; \
	fi

# The pages are tested in Chromium: the one on PATH, or else a copy in the user's own cache.
browser: system-packages .venv/installed-test
	@$(HAS_BROWSER) || $(BIN)/playwright install --only-shell chromium

# The SQL is tested in the sqlite3 shell and on a PostgreSQL server that the tests start.
databases: system-packages
	@($(HAS_DATABASES)) >/dev/null 2>&1 \
		|| (echo "Install PostgreSQL and the sqlite3 shell, and put initdb on PATH." && false)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# Most modules of the extras are never imported, so they are compiled on first import.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -e '.[$*]'
	touch $@
