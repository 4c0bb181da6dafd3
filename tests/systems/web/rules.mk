.PHONY: test-web

test-web: .venv/.dev .envs/web/.ready etcd
	tests/systems/batch/install chromium-headless-shell fonts-dejavu-core iproute2 prometheus
	PYTHONPATH=.envs/web tests/systems/web/box $(PYTEST) tests/systems/web $(ARGS)

# Playwright only drives Debian's browser, and downloads none.
.envs/web/.ready: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --target $(@D) --group web
	touch $@
