.PHONY: install-traffic test-traffic

test-traffic: install-traffic
	$(PYTEST) tests/systems/traffic $(if $(ONLY),-k '$(ONLY)')

install-traffic: .venv/.dev etcd
	$(BIN)/python -c 'from watchbill._proxy.caddy import find_caddy; find_caddy()'
