PYTHON ?= python3
VENV ?= .venv
FLOORS ?= .venv/floors

.PHONY: demo test floors

demo: $(VENV)/.installed
	$(VENV)/bin/tilecar demo demo --overwrite

test: $(VENV)/.tested
	$(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests, on the oldest release of each dependency that pyproject.toml allows.
floors: $(FLOORS)/.installed
	$(FLOORS)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

$(FLOORS)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet uv
	$(FLOORS)/bin/python -m uv pip compile --quiet --only-binary :all: --resolution lowest-direct pyproject.toml -o $(FLOORS)/pins.txt
	$(FLOORS)/bin/python -m uv pip install --quiet --constraint $(FLOORS)/pins.txt --editable ".[test]"
	touch $@

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.tested: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@
