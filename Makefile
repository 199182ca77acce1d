PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
READY := $(VENV)/ready
SPHINX := $(BIN)/python -m sphinx -W -n -c . -d _build/doctrees
# The pages start Jupyter kernels, which must use this environment's Python.
export PATH := $(abspath $(BIN)):$(PATH)

.DEFAULT_GOAL := help
.PHONY: help html doctest test lint serve kernel-lists compat clean
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-13s %s\n", $$1, $$2}' Makefile

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

html: $(READY) ## Run every tutorial and build the site in _build/html
	$(SPHINX) -b html docs _build/html

doctest: $(READY) ## Run the examples in the pages
	$(SPHINX) -b doctest docs _build/doctest

test: $(READY) ## Run the tests, both builds, then the tests of the built site
	$(BIN)/python -m pytest -n 2 -m "not site"
	$(MAKE) html doctest
	$(BIN)/python -m pytest -n 2 -m site

lint: $(READY) ## Run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

serve: html ## Build the site and serve it on 127.0.0.1
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory _build/html $(PORT)

kernel-lists: $(READY) ## Download the two kernel lists that the wheel omits
	$(BIN)/python -m optrail._kernels.download

COMPAT := .venv-compat/bin/python
compat: ## Test against another release, as in: make compat EXECUTORCH=1.5.1
	@test -n "$(EXECUTORCH)" || { echo "Name a release, or latest: make compat EXECUTORCH=1.5.1"; exit 2; }
	$(PYTHON) -m venv --clear .venv-compat
	$(COMPAT) -m pip install --quiet -r requirements-compat.txt $(if $(filter latest,$(EXECUTORCH)),executorch,executorch==$(EXECUTORCH) $$(grep '^torch==' requirements.txt))
	$(COMPAT) -m pip install --quiet --no-deps -e .
	$(COMPAT) -m optrail --version
	$(COMPAT) -m pytest -n 2 -m "not site and not pinned" --ignore tests/site
	set -e; for script in gallery/follow/*.py; do echo $$script; $(COMPAT) $$script >/dev/null; done

clean: ## Remove the site and its caches; keep .venv
	rm -rf _build docs/tutorials
