"""Who may call: tokens, signed credentials and certificates."""
