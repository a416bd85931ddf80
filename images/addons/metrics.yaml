# The add-on "metrics", as a Go template. Every object also gets the label kindlike/addon.
# Objects are created in this order, and deleted in the reverse. The Deployment is last: it stands for them all.
apiVersion: v1
kind: ServiceAccount
metadata: {name: metrics-server, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kindlike:metrics-server"}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
# It asks the API server who its callers are, and what they may read.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kindlike:metrics-server"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kindlike:metrics-server"}
subjects:
- {kind: ServiceAccount, name: metrics-server, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "kindlike:metrics-server", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, name: metrics-server, namespace: kube-system}
---
# Whoever may view a pod may see what it uses.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "kindlike:view-metrics"
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
- {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [get, list, watch]}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {name: kindlike-metrics-server, namespace: kube-system}
data:
  ca.crt: "{{ base64 .Serving.CA }}"
  tls.crt: "{{ base64 .Serving.Certificate }}"
  tls.key: "{{ base64 .Serving.Key }}"
---
apiVersion: v1
kind: Service
metadata: {name: metrics-server, namespace: kube-system}
spec:
  selector: {kindlike/addon: metrics}
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: metrics-server, namespace: kube-system, port: 443}
  caBundle: "{{ base64 .Serving.CA }}"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: metrics-server
  namespace: kube-system
  labels: {k8s-app: metrics-server}
spec:
  selector:
    matchLabels: {kindlike/addon: metrics}
  template:
    metadata:
      labels: {kindlike/addon: metrics, k8s-app: metrics-server}
    spec:
      serviceAccountName: metrics-server
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      # It runs wherever CoreDNS does.
      tolerations:
      - {key: CriticalAddonsOnly, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: metrics-server
        image: {{ printf "%q" .Image }}
        imagePullPolicy: IfNotPresent
        args:
        - --secure-port=10250
        - --tls-cert-file=/etc/serving/tls.crt
        - --tls-private-key-file=/etc/serving/tls.key
        # Kubelets are verified with the cluster's CA, and their certificates have their addresses.
        - --kubelet-preferred-address-types=InternalIP
        - --kubelet-use-node-status-port
        # The first answer needs two scrapes. This is the shortest period that it takes.
        - --metric-resolution=10s
        - --kubelet-request-timeout=9s
        ports:
        - {name: https, containerPort: 10250}
        readinessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 15
        livenessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez}
          timeoutSeconds: 5
          failureThreshold: 30
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: serving, mountPath: /etc/serving, readOnly: true}
      volumes:
      - name: serving
        secret: {secretName: kindlike-metrics-server}
