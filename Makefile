PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long docs check check-wheel test-oldest benchmark clean

demo: .venv/.library
	$(BIN)/hitl-gym demo

test: .venv/.development
	$(BIN)/pytest -n auto --dist loadfile -m 'not long'

test-long: .venv/.development
	$(BIN)/pytest -n auto --dist loadfile -m long

docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . site
	cp site/README.html site/index.html

check: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-wheel:
	scripts/check_install.sh $(PYTHON) wheel

test-oldest: .venv-oldest/.development
	.venv-oldest/bin/pytest -n auto --dist loadfile

benchmark: .venv-bench/.peers
	.venv-bench/bin/python scripts/benchmark.py

clean:
	find hitl_gym agents -name __pycache__ -prune -exec rm -r {} +

.PRECIOUS: %/bin/python
%/bin/python:
	$(PYTHON) -m venv $*

.venv/.library: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/.library

.venv/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[docs]"
	touch $@ .venv/.library

# Every lower bound of pyproject.toml, exactly.
.venv-oldest/.development: pyproject.toml | .venv-oldest/bin/python
	grep -oE '"[a-z][^" ]*>=[0-9.]+[",]' $< | sed -E 's/[",]|\[.*\]//g; s/>=/==/' > $(@D)/bounds.txt
	$(@D)/bin/python -m pip install --quiet --constraint $(@D)/bounds.txt --editable ".[dev]"
	touch $@

# The peers stay out of the development environment.
.venv-bench/.peers: pyproject.toml scripts/benchmarks/peers.txt | .venv-bench/bin/python
	.venv-bench/bin/python -m pip install --quiet --constraint constraints.txt \
		--editable ".[agents,lander]" --requirement scripts/benchmarks/peers.txt
	touch $@
