"""The background event loop on which all calls run, and ways to wait for it."""
