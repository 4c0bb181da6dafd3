.PHONY: test-accounts

# Needs root, to act as the account nobody.
test-accounts: .venv/.dev
	$(PYTEST) tests/systems/accounts
