.PHONY: install-web test-web

test-web: install-web
	PYTHONPATH=.envs/web tests/systems/web/box $(PYTEST) tests/systems/web $(ARGS)

install-web: .venv/.dev .envs/web/.ready etcd
	$(APT_INSTALL) chromium-headless-shell fonts-dejavu-core iproute2 prometheus

# Playwright only drives Debian's browser, and downloads none.
.envs/web/.ready: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --target $(@D) --group web
	touch $@
