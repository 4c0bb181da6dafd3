apiVersion: v1
kind: ServiceAccount
metadata: {name: watchbill, namespace: watchbill}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: watchbill, namespace: watchbill-workers}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: watchbill, namespace: watchbill-workers}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: watchbill}
subjects: [{kind: ServiceAccount, name: watchbill, namespace: watchbill}]
---
# For refusing a request that no host could hold.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: watchbill}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: watchbill}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: watchbill}
subjects: [{kind: ServiceAccount, name: watchbill, namespace: watchbill}]
