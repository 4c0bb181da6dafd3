# See docs/docker.md. The namespaces are also named in watchbill.toml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, rights.yaml, etcd.yaml, watchbill.yaml]
configMapGenerator:
  - {name: watchbill, namespace: watchbill, files: [watchbill.toml]}
images:
  - {name: watchbill, newName: watchbill, newTag: latest}
