apiVersion: v1
kind: Service
metadata: {name: watchbill, namespace: watchbill}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: watchbill}
  ports: [{name: grpc, port: 7400}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: watchbill, namespace: watchbill}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app.kubernetes.io/name: watchbill}}
---
# Not a Deployment: runners must find a replica by its old name even after all have moved.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: watchbill, namespace: watchbill}
spec:
  replicas: 2
  serviceName: watchbill
  podManagementPolicy: Parallel
  selector: {matchLabels: {app.kubernetes.io/name: watchbill}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: watchbill}
    spec:
      serviceAccountName: watchbill
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/name: watchbill}}
      containers:
        - name: watchbill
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
            - watchbill
            - serve
            - --config=/etc/watchbill/watchbill.toml
            - --listen=0.0.0.0:7400
            - --advertise=$(POD).watchbill.$(NAMESPACE).svc:7400
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          startupProbe:
            exec: {command: [watchbill-health]}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 100
          readinessProbe:
            exec: {command: [watchbill-health]}
            timeoutSeconds: 10
          # A restart is no cure for an etcd that is away.
          livenessProbe:
            exec: {command: [watchbill-health, --alive]}
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/watchbill}
            - {name: tls, mountPath: /tls/client}
            - {name: state, mountPath: /var/lib/watchbill}
      volumes:
        - {name: config, configMap: {name: watchbill}}
        - {name: tls, secret: {secretName: etcd-client-tls}}
        - {name: state, emptyDir: {}}
