#!/bin/sh
# Clears this host to the depth $1: pods, node or all. $2 to $5 are the folders of containerd,
# the kubelet, etcd and the cluster; $6 is its role. Follows owning.sh and watching.sh.
# It works on a half-installed host.
# "kubeadm reset" is not used: it unmounts every disk below the kubelet's folder.
state=/etc/sealift
depth=$1 containerd=$2 kubelet=$3 etcd=$4 root=$5 role=$6
# nerdctl and podman use the same plugins, and so the same names.
shares_cni() { [ -d /var/lib/nerdctl ] || [ -d /run/libpod ]; }

# stop UNIT: if it is ours.
stop() {
  case $1 in *.timer) file=/etc/systemd/system/$1 ;; *) file=/etc/systemd/system/$1.service ;; esac
  if owns "$file" && [ -e "$file" ]; then
    systemctl stop "$1"
    if [ "$depth" = all ]; then systemctl disable -q "$1"; fi
    systemctl reset-failed "$1" 2>/dev/null || true
  fi
}

# unmount PREFIX: every mount whose path starts so, the deepest first.
unmount() {
  cut -d' ' -f5 /proc/self/mountinfo | sed 's/\\/\\0/g' | sort -r | while read -r mount; do
    mount=$(printf %b "$mount")
    case $mount in
      "$1"*) umount "$mount" 2>/dev/null || umount -l "$mount" 2>/dev/null || true ;;
    esac
  done
  if cut -d' ' -f5 /proc/self/mountinfo | cut -c "1-${#1}" | grep -qxF -- "$1"; then
    echo "cannot unmount what lies under $1" >&2
    exit 1
  fi
}

# remove_chains COMMAND: the chains of Kubernetes and its network, and the jumps to them.
remove_chains() {
  command -v "$1-save" >/dev/null || return 0
  if shares_cni; then ours='(KUBE|SEALIFT)-[^ ]*'; else ours='(KUBE|CNI|SEALIFT)-[^ ]*'; fi
  rules=$("$1-save" 2>/dev/null) || return 0
  for table in $(printf '%s\n' "$rules" | sed -n 's/^\*//p'); do
    section=$(printf '%s\n' "$rules" | sed -n "/^\*$table\$/,/^COMMIT/p")
    chains=$(printf '%s\n' "$section" | sed -En "s/^:($ours) .*/\1/p")
    [ -n "$chains" ] || continue
    {
      echo "*$table"
      printf '%s\n' "$section" | grep -Ev "^-A $ours " | sed -En "s/^-A (.* -[jg] $ours)\$/-D \1/p"
      for chain in $chains; do echo "-F $chain"; done
      for chain in $chains; do echo "-X $chain"; done
      echo COMMIT
    } | "$1-restore" -w --noflush
  done
}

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
  # Shims outlive containerd by design. Ours run from the cluster's folder.
  programs=$(readlink -f "$root" || echo "$root")
  find /proc/[0-9]*/exe -maxdepth 0 -lname "$programs/*/containerd-shim*" 2>/dev/null | cut -d/ -f3 |
    while read -r pid; do kill -KILL "$pid" 2>/dev/null || true; done
fi
# Pods lie in no slice where the cgroup driver is cgroupfs.
find /sys/fs/cgroup -path '*/kubepods/*' -name cgroup.procs -exec cat {} + 2>/dev/null | sort -u |
  while read -r pid; do [ "$pid" -le 1 ] || kill -KILL "$pid" 2>/dev/null || true; done
systemctl kill -s KILL kubepods.slice 2>/dev/null || true
systemctl stop kubepods.slice 2>/dev/null || true
# On cgroup v1 systemd leaves the controllers that it does not manage. The next kubelet would
# spend seconds on each dead container there, and give up before it has registered.
find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -exec rmdir {} + 2>/dev/null || true

real_kubelet=$(readlink -f "$kubelet" || echo "$kubelet")
if [ -n "$socket" ]; then unmount /run/containerd/io.containerd.grpc.v1.cri/; else unmount /run/containerd/; fi
unmount "$real_kubelet/pods/"
unmount "$real_kubelet/plugins/kubernetes.io/"
rm -f /etc/cni/net.d/10-sealift.conflist
ip link delete sealift0 2>/dev/null || true
if [ -n "$socket" ]; then rm -rf /run/containerd/sealift-addresses; else purge /run/containerd; fi
if ! shares_cni; then
  unmount /run/netns/cni-
  rm -f /run/netns/cni-*
  purge /var/lib/cni
fi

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
  for tool in iptables ip6tables; do remove_chains "$tool"; done
  if grep -qs . /proc/net/ip_tables_names; then remove_chains iptables-legacy; fi
  for family in ip ip6; do nft delete table "$family" kube-proxy 2>/dev/null || true; done
  ip link delete kube-ipvs0 2>/dev/null || true
  for family in -4 -6; do ip "$family" route flush proto 201 2>/dev/null || true; done
fi

if [ "$depth" = all ]; then
  for unit in sealift-mirror sealift-renew.timer sealift-snapshot.timer sealift-renew sealift-snapshot; do stop "$unit"; done
  rm -f /var/lib/systemd/timers/stamp-sealift-*.timer
  [ -n "$socket" ] || purge "$containerd"
  purge /usr/libexec/kubernetes
  rm -rf /run/systemd/transient/kubepods*.slice*
else
  mkdir -p /etc/kubernetes/manifests
  systemctl start sealift-node
  [ -n "$socket" ] || systemctl start containerd
  [ "$depth" != pods ] || systemctl start kubelet
fi
