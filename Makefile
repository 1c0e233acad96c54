PREFERRED_VERSION := $(shell cat .python-version)
ifeq ($(OS),Windows_NT)
BIN := .venv/Scripts
PREFERRED_PYTHON := py -$(PREFERRED_VERSION)
FALLBACK_PYTHON := python
PATH_SEPARATOR := $(if $(findstring ;,$(PATH)),;,:)
else
BIN := .venv/bin
PREFERRED_PYTHON := python$(PREFERRED_VERSION)
FALLBACK_PYTHON := python3
PATH_SEPARATOR := :
endif
PYTHON ?= $(if $(shell $(PREFERRED_PYTHON) -V 2>/dev/null),$(PREFERRED_PYTHON),$(FALLBACK_PYTHON))
PYTHON_HINT := Install Python $(PREFERRED_VERSION) from python.org, or with \
	"uv python install $(PREFERRED_VERSION)" or "pyenv install $(PREFERRED_VERSION)".
REQUIRE_VERSION := import sys; sys.exit(sys.version_info < (3, 14))
# DVC runs each stage with the `python` that it finds first.
export PATH := $(CURDIR)/$(BIN)$(PATH_SEPARATOR)$(PATH)

.PHONY: repro test bench

repro: .venv/installed
	@$(BIN)/pairloom check
	@$(BIN)/dvc repro
	@echo; $(BIN)/pairloom summary

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadgroup

# `make bench ROWS="beam clean"` runs only those rows.
bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed $(ROWS)

.venv/installed: pyproject.toml constraints.txt
	@test -d $(BIN) || $(PYTHON) -c '$(REQUIRE_VERSION)' || { \
		echo 'pairloom needs Python 3.14 or later. $(PYTHON_HINT)' >&2; exit 1; }
	test -d $(BIN) || $(PYTHON) -m venv .venv
	@$(BIN)/python -c '$(REQUIRE_VERSION)' || { \
		echo '.venv does not have Python 3.14 or later. Delete it, and run make again.' >&2; exit 1; }
	@$(BIN)/python -V | grep -qF ' $(PREFERRED_VERSION).' || \
		echo 'note: on this Python, a dependency may need a C++ compiler. To avoid that, delete .venv. $(PYTHON_HINT)'
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/installed-dev: .venv/installed constraints-dev.txt
	$(BIN)/python -m pip install --quiet -c constraints.txt -c constraints-dev.txt -e '.[dev]'
	@touch $@
