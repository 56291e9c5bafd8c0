apiVersion: apps/v1
kind: Deployment
metadata:
  name: bizbuddy-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: worker}
    spec:
      # Calls in flight get up to 155 s to finish. Killed sooner, a write may be left in doubt.
      terminationGracePeriodSeconds: 170
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables named BIZBUDDY_*
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: registry.example.com/bizbuddy:0.1.0
          args: [worker]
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
          resources:
            requests: {cpu: "1", memory: 512Mi} # a process uses one core at most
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
