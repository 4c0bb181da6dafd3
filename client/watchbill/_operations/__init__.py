"""Client operations that take several calls, such as waiting for nodes."""
