# The pod network. The names and labels are kind's, because test frameworks wait for them.
# kind acts on the next two lines: it fills in the subnet, and adds CONTROL_PLANE_ENDPOINT.
# would you kindly template this file
# would you kindly patch this file
apiVersion: v1
kind: ServiceAccount
metadata: {name: kindnet, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kindnet}
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, pods]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kindnet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kindnet}
subjects:
- {kind: ServiceAccount, name: kindnet, namespace: kube-system}
---
# While there are NetworkPolicies, each node lists its pods' addresses here for the others.
apiVersion: v1
kind: ConfigMap
metadata: {name: kindnet-addresses, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kindnet, namespace: kube-system}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [kindnet-addresses]
  verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kindnet, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kindnet}
subjects:
- {kind: ServiceAccount, name: kindnet, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kindnet
  namespace: kube-system
  labels: {app: kindnet, k8s-app: kindnet, tier: node}
spec:
  selector:
    matchLabels: {app: kindnet}
  template:
    metadata:
      labels: {app: kindnet, k8s-app: kindnet, tier: node}
    spec:
      serviceAccountName: kindnet
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists
      containers:
      - name: kindnet-cni
        image: "@AGENT_IMAGE@"
        imagePullPolicy: Never
        command: [/kindlike-agent, follow-network]
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: POD_SUBNET
          value: "{{ .PodSubnet }}"
        resources:
          # With kube-proxy's, this comes to what kind's pod asks for, so the same pods fit on a node.
          requests: {cpu: 50m, memory: 16Mi}
        securityContext: {privileged: true}
        volumeMounts:
        # Without propagation the pod would hold on to other pods' volumes.
        - {name: host, mountPath: /host, mountPropagation: HostToContainer}
      volumes:
      - name: host
        hostPath: {path: /}
