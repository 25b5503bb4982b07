#!/bin/sh
# Prints this host's logs and facts as named files. $1 is the cluster's folder, and $2 a file's limit.
# Unless $3 is `all`, only the control plane's pods give their logs.
# Nothing that holds keys is read, and no pod's spec, as its env may hold secrets.
limit=$2

# file NAME COMMAND...: a command that fails leaves its complaint in the file.
file() {
  printf '\n#### sealift file: %s\n' "$1"
  shift
  timeout 20 "$@" 2>&1 | tail -c "$limit"
}

file system.txt sh -c 'date -u; uname -a; uptime; cat /etc/os-release /proc/meminfo /proc/swaps'
file disks.txt df -Ph
file mounts.txt cat /proc/mounts
file addresses.txt ip addr
file routes.txt ip route show table all
file rules.txt iptables-save
file receipt.json cat /etc/sealift/receipt.json
file releases.txt find "$1/slots" -maxdepth 2 -type l -printf '%P -> %l\n'
file units.txt systemctl list-units --no-pager --all 'sealift*' 'kubelet*' 'containerd*' 'rke2*'
file kubeadm.log cat /etc/sealift/kubeadm.log
for unit in kubelet containerd rke2-server rke2-agent sealift-node sealift-mirror; do
  if systemctl cat "$unit" >/dev/null 2>&1; then file "$unit.log" journalctl -q --no-pager -n 1500 -u "$unit"; fi
done
for log in /var/lib/rancher/rke2/agent/logs/kubelet.log /var/lib/rancher/rke2/agent/containerd/containerd.log; do
  if [ -e "$log" ]; then file "rke2-${log##*/}" tail -n 1500 "$log"; fi
done
file hooks.txt ls -l "$1/state/hooks"
for log in /var/log/pods/kube-system_*/*/*.log; do
  case $3:${log#/var/log/pods/kube-system_} in all:* | *:etcd-* | *:kube-apiserver-* | *:kube-controller-manager-* | *:kube-scheduler-*) ;; *) continue ;; esac
  if [ -e "$log" ]; then file "${log#/var/log/pods/kube-system_}" tail -n 200 "$log"; fi
done
if [ -n "${KUBECONFIG:-}" ]; then
  file api.txt kubectl --request-timeout=5s get --raw '/readyz?verbose'
  if kubectl --request-timeout=5s get --raw /readyz >/dev/null 2>&1; then
    file nodes.txt kubectl describe nodes
    file workloads.txt kubectl get -A -o wide pods,deployments,daemonsets,statefulsets,services
    file events.txt kubectl get -A events
  fi
fi
