"""The one package that knows etcd."""
