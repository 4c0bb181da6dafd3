.PHONY: install-polyglot test-polyglot

test-polyglot: install-polyglot
	PATH="$(CURDIR)/.envs/polyglot/bin:$(CURDIR)/$(BIN):$$PATH" $(PYTEST) tests/systems/polyglot

install-polyglot: .venv/.dev
	$(BIN)/python tests/systems/polyglot/toolchains.py .envs/polyglot
