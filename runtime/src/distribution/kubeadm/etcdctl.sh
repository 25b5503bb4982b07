#!/bin/sh
# etcdctl for a base that has none: the one in a running etcd pod.
pod=$(kubectl -n kube-system get pods -l component=etcd --field-selector status.phase=Running -o name | head -n 1)
exec kubectl -n kube-system exec "$pod" -- etcdctl "$@"
