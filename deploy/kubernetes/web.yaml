apiVersion: apps/v1
kind: Deployment
metadata:
  name: bizbuddy-web
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: web}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: web}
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
        - name: web
          image: registry.example.com/bizbuddy:0.1.0
          args: [serve, --bind, "0.0.0.0:8000"]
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
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            timeoutSeconds: 8
          # It holds while the database or a model is away, which no restart would mend.
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 8
            failureThreshold: 6
            initialDelaySeconds: 60
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service has stopped sending requests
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
---
apiVersion: v1
kind: Service
metadata:
  name: bizbuddy
spec:
  selector: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bizbuddy-web
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: bizbuddy, app.kubernetes.io/component: web}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: bizbuddy
spec:
  tls:
    - {hosts: [bizbuddy.example.com], secretName: bizbuddy-tls}
  rules:
    - host: bizbuddy.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: bizbuddy, port: {name: http}}
