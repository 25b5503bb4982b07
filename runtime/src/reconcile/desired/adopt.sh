#!/bin/sh
# Prints what a host of a kubeadm cluster says of itself, as one JSON value after another.
# With $1 = cluster, a control-plane host prints the cluster's Nodes and configuration instead.
if [ "$1" = cluster ]; then
  export KUBECONFIG=/etc/kubernetes/admin.conf
  [ -e $KUBECONFIG ] || { echo "it has no $KUBECONFIG, so it is no control plane of kubeadm's" >&2 && exit 1; }
  command -v kubectl >/dev/null || { echo "it has no kubectl" >&2 && exit 1; }
  cache=$(mktemp -d)
  trap 'rm -rf "$cache"' EXIT
  get() { kubectl --request-timeout=15s --cache-dir "$cache" get -o json "$@"; }
  get nodes
  get -n kube-system --ignore-not-found configmap kubeadm-config kubelet-config kube-proxy
  sed -n 's/.*--secure-port=\([0-9]*\).*/{"apiPort": \1}/p' /etc/kubernetes/manifests/kube-apiserver.yaml
  exit
fi
pid=$(systemctl show -p MainPID --value kubelet)
[ "${pid:-0}" != 0 ] || { echo "kubelet.service is not running" >&2 && exit 1; }
encoded() { echo "\"$(base64 | tr -d '\n')\""; }
encoded <"/proc/$pid/cmdline"
ip -o addr show scope global | sed -n 's/.* inet6\{0,1\} \([^ /]*\).*/\1/p' | encoded
cat /var/lib/kubelet/instance-config.yaml /var/lib/kubelet/config.yaml 2>/dev/null | encoded
for network in /etc/cni/net.d/*.conf*; do break; done
{ cat "$network" 2>/dev/null || true; } | encoded
{ cat /etc/hosts 2>/dev/null || true; } | encoded
