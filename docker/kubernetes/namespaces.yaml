apiVersion: v1
kind: Namespace
metadata:
  name: watchbill
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Apart, so that the service has no right over its own pods, etcd's or their Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: watchbill-workers
  labels: {pod-security.kubernetes.io/enforce: restricted}
