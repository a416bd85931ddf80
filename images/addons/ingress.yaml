# The add-on "ingress", as a Go template. Every object also gets the label kindlike/addon.
# Objects are created in this order, and deleted in the reverse. The Deployment is last: it stands for them all.
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "kindlike:traefik"}
rules:
- {apiGroups: [""], resources: [configmaps, namespaces, nodes, secrets, services], verbs: [get, list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [get, list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
- {apiGroups: [gateway.networking.k8s.io], resources: ["*"], verbs: [get, list, watch]}
- {apiGroups: [gateway.networking.k8s.io], resources: ["*/status"], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "kindlike:traefik"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kindlike:traefik"}
subjects:
- {kind: ServiceAccount, name: traefik, namespace: kube-system}
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: kube-system}
spec:
  selector: {kindlike/addon: ingress}
{{- if .Forwarded }}
  ports:
  - {name: web, port: 80, targetPort: web}
  - {name: websecure, port: 443, targetPort: websecure}
{{- else }}
  # A host's ports 80 and 443 may be another server's.
  type: NodePort
  ports:
  - {name: web, port: 80, targetPort: web, nodePort: {{ .HTTP.NodePort }}}
  - {name: websecure, port: 443, targetPort: websecure, nodePort: {{ .HTTPS.NodePort }}}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: traefik}
spec: {controllerName: traefik.io/gateway-controller}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: traefik
  namespace: kube-system
  labels: {app.kubernetes.io/name: traefik}
spec:
  selector:
    matchLabels: {kindlike/addon: ingress}
  template:
    metadata:
      labels: {kindlike/addon: ingress, app.kubernetes.io/name: traefik}
    spec:
      serviceAccountName: traefik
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
        # A Gateway's listeners must have the ports of Traefik's entry points, and most Gateways say 80 and 443.
        sysctls:
        - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      containers:
      - name: traefik
        image: {{ printf "%q" .Image }}
        imagePullPolicy: IfNotPresent
        args:
        - --global.checknewversion=false
        - --global.sendanonymoususage=false
        - --entrypoints.web.address=:80
        - --entrypoints.web.asdefault=true
        - --entrypoints.websecure.address=:443
        - --entrypoints.websecure.asdefault=true
        - --entrypoints.websecure.http.tls=true
        - --entrypoints.traefik.address=:8080
        - --ping=true
        # Tests change a route, and try it at once.
        - --providers.providersthrottleduration=200ms
        - --providers.kubernetesingress=true
        - --providers.kubernetesingress.strictprefixmatching=true
        - --providers.kubernetesgateway=true
        # Tools wait for an address in the status of an Ingress or a Gateway.
{{- if .Forwarded }}
        - --providers.kubernetesingress.ingressendpoint.hostname=localhost
        - --providers.kubernetesgateway.statusaddress.hostname=localhost
{{- else }}
        - --providers.kubernetesingress.ingressendpoint.ip=$(NODE_IP)
        - --providers.kubernetesgateway.statusaddress.ip=$(NODE_IP)
        env:
        - name: NODE_IP
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
{{- end }}
        ports:
        - {name: web, containerPort: 80}
        - {name: websecure, containerPort: 443}
        - {name: ping, containerPort: 8080}
        readinessProbe:
          httpGet: {port: ping, path: /ping}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 15
        livenessProbe:
          httpGet: {port: ping, path: /ping}
          timeoutSeconds: 5
          failureThreshold: 30
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {}}
