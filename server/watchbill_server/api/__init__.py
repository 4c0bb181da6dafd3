"""The gRPC edge: check, authorize, translate."""
