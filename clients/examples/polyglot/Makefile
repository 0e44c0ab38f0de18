# The programs use the libraries of this checkout, and their tools. The root's lint covers the Go one.
PYTHON := ../../python
TYPESCRIPT := ../../typescript
NODE_BIN := $(TYPESCRIPT)/node_modules/.bin

.PHONY: build lint libraries

build: build/prompter.js
	go build -o build/approver ./approver

lint: build/prompter.js
	$(NODE_BIN)/eslint --max-warnings 0 prompter.ts eslint.config.js
	$(NODE_BIN)/prettier --log-level warn --check prompter.ts eslint.config.js
	$(PYTHON)/.venv/bin/ruff check --no-cache --config $(PYTHON)/pyproject.toml worker.py
	$(PYTHON)/.venv/bin/ruff format --no-cache --config $(PYTHON)/pyproject.toml --check worker.py
	cd $(PYTHON) && .venv/bin/mypy --cache-dir .venv/mypy-cache $(CURDIR)/worker.py

# Compiling checks the types.
build/prompter.js: prompter.ts tsconfig.json $(TYPESCRIPT)/lib/index.js | node_modules
	$(NODE_BIN)/tsc

$(TYPESCRIPT)/lib/index.js: libraries ;

libraries:
	$(MAKE) -C $(PYTHON) driver
	$(MAKE) -C $(TYPESCRIPT) lib/index.js

node_modules:
	mkdir -p $@/@copilotd
	ln -s ../../$(TYPESCRIPT) $@/@copilotd/client
	ln -s ../$(TYPESCRIPT)/node_modules/zod ../$(TYPESCRIPT)/node_modules/@types $@
