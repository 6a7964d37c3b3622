PYTHON ?= python3
PINNED = -q -c constraints.txt
QUICK = core config planning results standin test_jsonio.py

.PHONY: demo test quick coverage image-test lint bench eval constraints

demo: .venv-demo/installed
	@.venv-demo/bin/ptc-bridge demo

test: .venv/installed .tools/installed
	.venv/bin/pytest -q -n 2 $(ARGS)

# The tests that need no real server or client.
quick: .venv/installed
	ACCOUNT_EXAMPLES=10 .venv/bin/pytest -q -n 2 $(addprefix tests/,$(QUICK)) $(ARGS)

coverage: .venv/installed .tools/installed
	.venv/bin/pytest -q -n 2 --cov=bridge/core --cov-branch --cov-report=term-missing tests/core tests/turn $(ARGS)

image-test: .venv/installed .tools/installed
	bash tests/deploy/image-test.sh $(ARGS)

# mypy and the import linter follow folders, so they get the two trees as they are installed.
lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -rf $$tree' EXIT && cp -r bridge pyproject.toml $$tree \
		&& cp -r adapters $$tree/bridge && cd $$tree \
		&& $(CURDIR)/.venv/bin/mypy --cache-dir $(CURDIR)/.mypy_cache bridge \
		&& PYTHONPATH=. $(CURDIR)/.venv/bin/lint-imports --no-cache --no-logo

# ARGS can name rows, or be `wide`: see `python -m benchmarks.speed --help`.
bench: .venv/installed
	.venv/bin/python -m benchmarks.speed $(ARGS)
	.venv/bin/python benchmarks/policy.py
	.venv/bin/python -m benchmarks.fairness
	.venv/bin/python -m benchmarks.results
ifneq ($(wildcard ../shared/data/runs),)
	.venv/bin/python -m benchmarks.replay
	.venv/bin/python -m benchmarks.replay.breakdown
	.venv/bin/python -m benchmarks.small_jobs
	.venv/bin/python -m benchmarks.prefetch
endif
ifneq ($(wildcard ../shared/data/score_search.py),)
	PYTHONPATH=. .venv/bin/python ../shared/data/score_search.py --pool --search benchmarks.search:build
endif
ifneq ($(wildcard ../shared/data/catalogs-live),)
	.venv/bin/python -m benchmarks.tokens
endif

# With BRIDGE_LIVE_API_KEY this spends money: see `make eval ARGS=--help`.
eval: .venv/installed .tools/bfcl/bfcl_eval
	PYTHONPATH=.tools/bfcl .venv/bin/python -m benchmarks.bfcl $(ARGS)

# BFCL's multi-turn checker needs only mpmath, of the gigabytes that the package depends on.
.tools/bfcl/bfcl_eval: | .venv/installed
	.venv/bin/pip install -q --no-deps --target .tools/bfcl bfcl-eval==2026.3.23 mpmath==1.3.0

constraints: .venv/installed
	.venv/bin/uv pip compile -q --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		-o constraints.txt pyproject.toml

.venv-demo/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install $(PINNED) -e .
	@touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install $(PINNED) -e '.[dev,semantic]'
	@touch $@

.tools/installed: tests/install-tools.sh | .venv/installed
	sh tests/install-tools.sh
	@touch $@
