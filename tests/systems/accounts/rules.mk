.PHONY: install-accounts test-accounts

# Needs root, to act as the account nobody.
test-accounts: install-accounts
	$(PYTEST) tests/systems/accounts

install-accounts: .venv/.dev etcd
	tests/systems/batch/install systemd
