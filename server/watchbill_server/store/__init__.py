"""Stores records in etcd and caches them. No other package talks to etcd."""
