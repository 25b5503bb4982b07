#!/bin/sh
# Clears this host to the depth $1: pods, node or all. $2 is the cluster's folder, $3 RKE2's unit.
# Follows owning.sh and clearing.sh. It works on a half-installed host.
# RKE2's own uninstall script is not used: it removes whatever lies in the folders that it knows.
state=/etc/sealift
depth=$1 root=$2 unit=$3
data=/var/lib/rancher/rke2

[ ! -e "$state/cleared" ] || exit 0
[ "$depth" = pods ] || rm -rf "$state/joined" "$root/state/undo"
# Nothing was started before the units were written.
owns "/etc/systemd/system/$unit.service" || exit 0
systemctl daemon-reload
stop "$unit"
stop sealift-node
kill_shims "$data"
kill_pods
unmount /run/k3s/
release_pods /var/lib/kubelet
purge /run/k3s

if [ "$depth" != pods ]; then
  # The wipe takes away the files that sealift wrote, and puts back what stood there.
  # shellcheck disable=SC2034 # for purge
  spared=$(
    cat "$state/owned"
    [ "$depth" = all ] || cat "$state/hooked" 2>/dev/null || true
  )
  for folder in "$data" /etc/rancher/rke2 /var/lib/kubelet /etc/cni/net.d /var/log/pods /var/log/containers; do
    purge "$folder"
  done
  remove_rules
  # Those of the pod networks that RKE2 comes with.
  for tool in iptables ip6tables; do remove_chains "$tool" '(cali|FLANNEL|CILIUM)[-_][^ ]*'; done
  for link in cni0 flannel.1 flannel-v6.1 flannel-wg vxlan.calico vxlan-v6.calico cilium_vxlan cilium_net; do
    ip link delete "$link" 2>/dev/null || true
  done
fi

if [ "$depth" = all ]; then
  stop_own_units
  for folder in /opt/cni/bin /run/flannel /run/calico /var/lib/calico; do purge "$folder"; done
else
  mkdir -p "$data/agent/pod-manifests"
  systemctl start sealift-node
  [ "$depth" != pods ] || systemctl start --no-block "$unit"
fi
