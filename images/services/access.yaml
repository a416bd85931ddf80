# What the containers of --load-balancer and "kindlike forward" may do. They run beside
# the cluster, where no kubelet renews a token, so theirs is the kind that lasts.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kindlike-services, namespace: kube-system}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: kindlike-services
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: kindlike-services}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kindlike-services}
rules:
- {apiGroups: [""], resources: [nodes, pods, services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [""], resources: [services/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kindlike-services}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kindlike-services}
subjects:
- {kind: ServiceAccount, name: kindlike-services, namespace: kube-system}
