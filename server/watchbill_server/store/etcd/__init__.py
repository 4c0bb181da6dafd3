"""The client of etcd, and the etcd that the service runs when it is given none."""
