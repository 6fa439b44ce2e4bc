PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test

demo: $(VENV)/.installed
	$(VENV)/bin/tilecar demo demo --overwrite

test: $(VENV)/.tested
	$(VENV)/bin/python -m pytest

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tested: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@
