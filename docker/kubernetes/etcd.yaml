apiVersion: v1
kind: Service
metadata: {name: etcd, namespace: watchbill}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: etcd}
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: etcd, namespace: watchbill}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: etcd}}
---
# Its members are fixed: `replicas` alone does not change them.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: watchbill}
spec:
  replicas: 3
  serviceName: etcd
  podManagementPolicy: Parallel
  selector: {matchLabels: {app.kubernetes.io/name: etcd}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: etcd}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: etcd}}
      containers:
        - name: etcd
          image: watchbill
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          command:
            - watchbill-etcd
            - $(POD).etcd.$(NAMESPACE).svc
            - etcd-0.etcd.$(NAMESPACE).svc
            - etcd-1.etcd.$(NAMESPACE).svc
            - etcd-2.etcd.$(NAMESPACE).svc
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          startupProbe: {httpGet: {path: /livez, port: 2381}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /livez, port: 2381}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: 2381}, timeoutSeconds: 5, periodSeconds: 5}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: tls, mountPath: /tls/member}
      volumes:
        - {name: tls, secret: {secretName: etcd-member-tls}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 8Gi}}
