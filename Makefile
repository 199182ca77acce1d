PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
READY := $(VENV)/ready
SPHINX := $(BIN)/python -m sphinx -W -n -c . -d _build/doctrees
# The pages start Jupyter kernels, which must use this environment's Python.
export PATH := $(abspath $(BIN)):$(PATH)

.DEFAULT_GOAL := help
.PHONY: help html doctest quick test test-package test-site weekly verdicts lint serve
.PHONY: kernel-lists compat clean
.NOTPARALLEL:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-13s %s\n", $$1, $$2}' Makefile

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; (3, 11) <= v <= (3, 14) or sys.exit( \
	  "The guide needs Python 3.11 to 3.14, for which its libraries have wheels, and " \
	  "this is %d.%d. Name another, as in: make html PYTHON=python3.11" % v)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

html: $(READY) ## Run every tutorial and build the site in _build/html
	$(SPHINX) -b html docs _build/html

doctest: $(READY) ## Run the examples in the pages
	$(SPHINX) -b doctest docs _build/doctest

quick: $(READY) ## Run the package's fast tests
	$(BIN)/python -m pytest -n 2 -m "not slow" --ignore tests/site

test: test-site test-package ## Run every test, of the site and of the package

test-package: $(READY) ## Run every test that needs no built site
	$(BIN)/python -m pytest -n 2 -m "not site and not weekly"

test-site: html doctest ## Build the site, run the doctests, and test what was built
	$(BIN)/python -m pytest -n 2 -m "site and not weekly" tests/site

weekly: html ## Run the checks that are too slow for every change
	$(BIN)/python -m pytest -n 2 -m weekly
	$(BIN)/python -m optrail._why.sweep --check

verdicts: $(READY) ## Lower a sample call of every operator again, for the catalogue
	$(BIN)/python -m optrail._why.sweep

lint: $(READY) ## Run ruff, import-linter and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

serve: html ## Build the site and serve it on 127.0.0.1
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory _build/html $(PORT)

kernel-lists: $(READY) ## Download the two kernel lists that the wheel omits
	$(BIN)/python -m optrail._kernels.download

# From 1.6.0 on, the wheel itself names the torch that it needs.
TORCH_1.4.1 := 2.13.0
TORCH_1.5.1 := 2.14.1
TORCH ?= $(TORCH_$(EXECUTORCH))
COMPAT ?= .venv-$(EXECUTORCH)$(TORCH:%=-torch-%)
PIP := $(COMPAT)/bin/python -m pip
RELEASE := $(if $(filter latest,$(EXECUTORCH)),--upgrade executorch,executorch==$(EXECUTORCH))
OPTIONAL = $(shell sed -n '/^\# Single tutorials/,/^$$/s/^\([a-z][^;]*\).*/\1/p' requirements.txt)

compat: ## Test against another release, as in: make compat EXECUTORCH=1.6.0
	@test -n "$(EXECUTORCH)" || { echo "Name a release, or latest: make compat EXECUTORCH=1.6.0"; exit 2; }
	$(PYTHON) -m venv $(COMPAT)
	$(PIP) install --quiet $(RELEASE) $(TORCH:%=torch==%) -r requirements-compat.txt
	$(PIP) freeze | grep -E '^(execu)?torch==' > $(COMPAT)/release.txt
	for package in $(OPTIONAL); do \
	  $(PIP) install --quiet --only-binary :all: -c $(COMPAT)/release.txt $$package \
	    || echo "$$package does not install here, so its tutorials are left out"; \
	done
	$(COMPAT)/bin/python -m optrail --version
	$(COMPAT)/bin/python -m pytest -n 2 -m "not pinned and not weekly" --ignore tests/site
	$(COMPAT)/bin/python tests/site/run_gallery.py

clean: ## Remove the site and its caches; keep .venv
	rm -rf _build docs/tutorials
