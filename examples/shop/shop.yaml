apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  index.html: |
    <h1>The shop is open</h1>
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
    spec:
      terminationGracePeriodSeconds: 1 # httpd ignores SIGTERM as process 1
      containers:
        - name: web
          image: docker.io/library/busybox:1.35.0
          command: [httpd, -f, -p, "8080", -h, /www]
          readinessProbe:
            httpGet: { port: 8080 }
            periodSeconds: 2
          volumeMounts:
            - { name: pages, mountPath: /www }
      volumes:
        - name: pages
          configMap: { name: shop }
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: { app: shop }
  ports:
    - { port: 80, targetPort: 8080 }
