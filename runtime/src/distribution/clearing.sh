#!/bin/sh
# Functions that clear a host of a Node's processes, mounts and rules. Follows owning.sh.

# nerdctl and podman use the same plugins, and so the same names.
shares_cni() { [ -d /var/lib/nerdctl ] || [ -d /run/libpod ]; }

# stop UNIT: if it is ours.
stop() {
  case $1 in *.timer) file=/etc/systemd/system/$1 ;; *) file=/etc/systemd/system/$1.service ;; esac
  if owns "$file" && [ -e "$file" ]; then
    systemctl stop "$1"
    if [ "${depth:?}" = all ]; then systemctl disable -q "$1"; fi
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

# remove_chains COMMAND [PATTERN]: the chains of Kubernetes and its network, or those that match,
# and the jumps to them.
remove_chains() {
  command -v "$1-save" >/dev/null || return 0
  if shares_cni; then ours='(KUBE|SEALIFT)-[^ ]*'; else ours='(KUBE|CNI|SEALIFT)-[^ ]*'; fi
  ours=${2:-$ours}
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

# kill_shims FOLDER: those that run from it. They outlive containerd by design.
kill_shims() {
  programs=$(readlink -f "$1" || echo "$1")
  find /proc/[0-9]*/exe -maxdepth 0 -lname "$programs/*/containerd-shim*" 2>/dev/null | cut -d/ -f3 |
    while read -r pid; do kill -KILL "$pid" 2>/dev/null || true; done
}

kill_pods() {
  # Pods lie in no slice where the cgroup driver is cgroupfs.
  find /sys/fs/cgroup -path '*/kubepods/*' -name cgroup.procs -exec cat {} + 2>/dev/null | sort -u |
    while read -r pid; do [ "$pid" -le 1 ] || kill -KILL "$pid" 2>/dev/null || true; done
  systemctl kill -s KILL kubepods.slice 2>/dev/null || true
  systemctl stop kubepods.slice 2>/dev/null || true
  # On cgroup v1 systemd leaves the controllers that it does not manage. The next kubelet would
  # spend seconds on each dead container there, and give up before it has registered.
  find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -exec rmdir {} + 2>/dev/null || true
}

# release_pods KUBELET_FOLDER: the volumes and networks of pods that are dead.
release_pods() {
  real_kubelet=$(readlink -f "$1" || echo "$1")
  unmount "$real_kubelet/pods/"
  unmount "$real_kubelet/plugins/kubernetes.io/"
  rm -rf /etc/cni/net.d/10-sealift.conflist /run/containerd/sealift-addresses
  ip link delete sealift0 2>/dev/null || true
  if ! shares_cni; then
    unmount /run/netns/cni-
    rm -f /run/netns/cni-*
    purge /var/lib/cni
  fi
}

remove_rules() {
  for tool in iptables ip6tables; do remove_chains "$tool"; done
  if grep -qs . /proc/net/ip_tables_names; then remove_chains iptables-legacy; fi
  for family in ip ip6; do nft delete table "$family" kube-proxy 2>/dev/null || true; done
  ip link delete kube-ipvs0 2>/dev/null || true
  for family in -4 -6; do ip "$family" route flush proto 201 2>/dev/null || true; done
}

stop_own_units() {
  for unit in sealift-mirror sealift-renew.timer sealift-snapshot.timer sealift-renew sealift-snapshot; do stop "$unit"; done
  rm -rf /var/lib/systemd/timers/stamp-sealift-*.timer /run/systemd/transient/kubepods*.slice*
}
