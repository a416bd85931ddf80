apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      securityContext: {runAsUser: 1000}
      containers:
      - name: postgres
        image: {{ .Values.image | quote }}
        imagePullPolicy: Never
        env:
        - {name: PGDATA, value: /data/db}
        - {name: PGHOST, value: 127.0.0.1}
        - {name: PGUSER, value: postgres}
        command:
        - /bin/sh
        - -ec
        - |
          test -e "$PGDATA/PG_VERSION" || initdb --no-locale --auth=trust
          exec postgres -h "$PGHOST" -k '' -N {{ .Values.maxConnections }}
        readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 10}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Mi}}}
