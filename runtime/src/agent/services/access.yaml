# Each host keeps its routes and its list of control planes current from the list of Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sealift:node-watcher
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sealift:node-watcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sealift:node-watcher
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
