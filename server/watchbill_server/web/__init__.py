"""The HTTP side: the dashboard, metrics, discovery and health. It admits calls as gRPC does."""
