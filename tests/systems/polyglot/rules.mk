.PHONY: test-polyglot

test-polyglot: .venv/.dev
	$(BIN)/python tests/systems/polyglot/toolchains.py .envs/polyglot
	PATH="$(CURDIR)/.envs/polyglot/bin:$(CURDIR)/$(BIN):$$PATH" $(PYTEST) tests/systems/polyglot
