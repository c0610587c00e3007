PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
NODE := node_modules/.ready
PAGE := blitzctl/web/static

.PHONY: demo test test-fast test-long test-page test-ecosystems test-live bench soak eval lint format lint-page format-page vendor docs promises proto lock clean

demo: $(READY)
	@$(BIN)/blitz demo

# Four workers even on two cores, because tests also wait. They share the bytecode of the rewritten tests.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 4 --dist loadgroup

# No test in tests/e2e is fast, and collecting them takes seconds.
test-fast: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist loadgroup -m fast --ignore tests/e2e

test-long: $(READY)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 4 --dist loadgroup -m long

test-page: $(READY)
	$(BIN)/pytest -q -n 3 -m page tests/e2e

test-ecosystems: $(READY) $(NODE)
	$(BIN)/pytest -q -n 3 -m ecosystems tests/ecosystems

test-live: $(READY)
	$(BIN)/pytest -v -m live tests/live

bench: $(READY)
	@$(BIN)/python -m tests.benchmarks $(BENCH)

soak: $(READY)
	$(BIN)/python -m tests.soak.soak $(SOAK)

eval: $(READY)
	@$(BIN)/python -m evals $(MODEL) $(EVAL)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lint-page: $(READY) $(NODE)
	$(BIN)/python .ci/api_types.py > $(PAGE)/types.d.ts
	node_modules/.bin/biome check --error-on-warnings
	node_modules/.bin/tsc

format-page: $(NODE)
	node_modules/.bin/biome check --write

vendor: $(NODE)
	rm -rf $(PAGE)/vendor
	for file in preact/dist/preact.mjs preact/hooks/dist/hooks.mjs preact/LICENSE htm/dist/htm.mjs htm/LICENSE \
		marked/lib/marked.esm.js marked/LICENSE mermaid/dist/mermaid.min.js mermaid/LICENSE \
		mermaid/THIRD_PARTY_NOTICES; do \
		mkdir -p $(PAGE)/vendor/$${file%%/*} && cp node_modules/$$file $(PAGE)/vendor/$${file%%/*}/ || exit; done

docs: $(READY)
	$(BIN)/python -m tests.manual

promises: $(READY) $(NODE)
	$(BIN)/python -m tests.promises

proto: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I proto \
		--python_out=proto --mypy_out=quiet:proto proto/blitz/v1/*.proto
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I proto \
		--grpc_python_out=proto --mypy_grpc_out=quiet:proto proto/blitz/v1/*_service.proto

lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras pyproject.toml -o requirements.lock

clean:
	rm -rf .venv node_modules dist .hypothesis .*_cache

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Blitz needs Python 3.11 or later: make PYTHON=python3.12")'
	@echo "Installing Blitz into .venv. The first time takes a minute or two."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -q --disable-pip-version-check -c requirements.lock -e '.[all,dev]'
	@touch $@

$(NODE): package.json
	npm install --silent --no-package-lock
	@touch $@
