# Run it to its end before the first start and before each upgrade.
apiVersion: batch/v1
kind: Job
metadata:
  name: bizbuddy-migrate
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables named BIZBUDDY_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: registry.example.com/bizbuddy:0.1.0
          args: [migrate]
          envFrom:
            - secretRef: {name: bizbuddy}
          env:
            # Required here: a key that a pod made for itself would be lost with the pod.
            - name: BIZBUDDY_MASTER_KEY
              valueFrom:
                secretKeyRef: {name: bizbuddy, key: BIZBUDDY_MASTER_KEY}
            # And without this, each pod would have a SQLite file of its own.
            - name: BIZBUDDY_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: bizbuddy, key: BIZBUDDY_DATABASE_URL}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/bizbuddy}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
