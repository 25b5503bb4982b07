apiVersion: apps.openyurt.io/v1beta2
kind: NodePool
metadata:
  name: edge
spec:
  type: Edge
