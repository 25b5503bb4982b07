#!/bin/sh
# Clears this host to the depth $1: pods, node or all. $2 to $5 are the folders of containerd,
# the kubelet, etcd and the cluster; $6 is its role. Follows owning.sh, watching.sh and clearing.sh.
# It works on a half-installed host.
# "kubeadm reset" is not used: it unmounts every disk below the kubelet's folder.
state=/etc/sealift
depth=$1 containerd=$2 kubelet=$3 etcd=$4 root=$5 role=$6

# remove_pods: from a runtime that is not ours, and that goes on running.
remove_pods() {
  [ -S "$socket" ] || return 0
  if command -v crictl >/dev/null; then
    timeout 120 crictl rmp -af >/dev/null 2>&1 || true
  elif is_containerd; then
    # Not "tasks rm", which waits for output that containerd itself is reading.
    running | timeout 120 xargs -r -n1 ctr -n k8s.io tasks kill -s KILL >/dev/null 2>&1 || true
    for _ in $(seq 20); do
      [ -n "$(timeout 20 ctr -n k8s.io tasks ls -q)" ] || break
      sleep 1
    done
    ctr -n k8s.io containers ls -q | timeout 120 xargs -r ctr -n k8s.io containers rm >/dev/null 2>&1 || true
    # It remembers them until it starts again.
    systemctl try-restart containerd 2>/dev/null || true
  fi
}

# A wipe that has begun on the files has lost the knowledge of whose the runtime is.
[ ! -e "$state/cleared" ] || exit 0
[ "$depth" = pods ] || rm -rf "$state/joined" "$root/state/undo"
# Nothing was started before the units were written.
owns /etc/systemd/system/sealift-node.service || owns /etc/systemd/system/containerd.service || exit 0
systemctl daemon-reload
stop kubelet
stop sealift-node
if [ -n "${socket:=}" ]; then
  if systemctl cat kubelet >/dev/null 2>&1; then systemctl stop kubelet; fi
  remove_pods
else
  stop containerd
  kill_shims "$root"
fi
kill_pods

if [ -n "$socket" ]; then unmount /run/containerd/io.containerd.grpc.v1.cri/; else unmount /run/containerd/; fi
release_pods "$kubelet"
if [ -z "$socket" ]; then purge /run/containerd; fi

if [ "$depth" = node ]; then
  note_prepared
  # shellcheck disable=SC2034 # for purge
  spared=$(cat "$state/prepared" "$state/hooked" 2>/dev/null || true)
fi
if [ "$depth" != pods ]; then
  for folder in /etc/kubernetes "$kubelet" /var/lib/kubelet /etc/cni/net.d /var/log/pods /var/log/containers; do
    purge "$folder"
  done
  if [ "$role" = master ]; then purge "$etcd"; fi
  remove_rules
fi

if [ "$depth" = all ]; then
  stop_own_units
  [ -n "$socket" ] || purge "$containerd"
  purge /usr/libexec/kubernetes
else
  mkdir -p /etc/kubernetes/manifests
  systemctl start sealift-node
  [ -n "$socket" ] || systemctl start containerd
  [ "$depth" != pods ] || systemctl start kubelet
fi
