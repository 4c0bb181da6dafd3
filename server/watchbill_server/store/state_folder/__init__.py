"""Decides which service may run the embedded etcd in a state folder."""
