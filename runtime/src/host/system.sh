#!/bin/sh
# Prints "key value" lines about this host's operating system and its defences, and leaves nothing behind.
# $1 is the cluster's directory. $2 is set if the host is to be a Node, and $3 is where etcd's data is to be.
root=$1 node=$2 etcd=$3
state=/etc/sealift

has() { command -v "$1" >/dev/null 2>&1; }
each() { sed "s/^/$1 /"; }

printf 'system '
sed -n "s/[\"']//g; s/^ID=//p; s/^ID_LIKE=//p" /etc/os-release /usr/lib/os-release 2>/dev/null | tr '\n' ' '
echo
# With no receipt, what lies there is not sealift's.
if [ -e "$state/receipt.json" ] && [ -O "$root/rootfs/bin/containerd" ]; then
  timeout 60 "$root/rootfs/bin/containerd" --version 2>/dev/null | head -n 1 || true
fi

if [ -e /sys/fs/selinux/enforce ]; then
  echo "selinux $(cat /sys/fs/selinux/enforce)"
  if printf system_u:system_r:container_t:s0 2>/dev/null >/sys/fs/selinux/context; then echo "is container-policy"; fi
  if has semodule && has restorecon; then
    echo "is policy-tools"
    if [ -e "$state/sealift.cil" ] && semodule -l | grep -qw '^sealift' &&
      [ -z "$(restorecon -inRv "$(readlink -f "$root/rootfs")/bin" "$root/bin/sealift")" ]; then
      echo "is labelled"
    fi
  fi
fi

if has ufw && grep -qs '^ENABLED=yes' /etc/ufw/ufw.conf; then
  echo "is ufw"
  ufw show added | each ufw
fi
if has firewall-cmd && systemctl is-active -q firewalld; then
  if [ -d /usr/lib/firewalld/policies ]; then echo "is firewalld-policies"; fi
  for file in /etc/firewalld/policies/sealift-*.xml; do
    [ -e "$file" ] || continue
    policy=$(basename "$file" .xml)
    sha256sum "$file" | each policy
    firewall-cmd --policy="$policy" --list-rich-rules 2>/dev/null | each "rich-rule $policy"
  done
fi

for limit in max_user_instances max_user_watches; do
  file=/proc/sys/fs/inotify/$limit
  if [ -r "$file" ]; then echo "inotify $limit $(cat "$file")"; fi
done
if [ -w /proc/sys/fs/inotify/max_user_watches ]; then echo "is inotify-writable"; fi

# What takes time is measured only before the host joins.
if [ -n "$node" ] && [ ! -e "$state/joined" ]; then
  # The file that the kubelet will hand to pods.
  file=/etc/resolv.conf
  if systemctl is-active -q systemd-resolved 2>/dev/null; then file=/run/systemd/resolve/resolv.conf; fi
  sed -n 's/^nameserver[[:space:]]*/pod-nameserver /p' "$file" 2>/dev/null || true
  if has getent; then
    # .invalid is never resolved, but any working server says so at once.
    timeout 4 getent hosts sealift.invalid. >/dev/null || [ $? != 124 ] || echo "is resolver-silent"
    # `getent hosts` would first ask the name servers for an IPv6 address.
    timeout 4 getent ahostsv4 localhost >/dev/null || timeout 4 getent hosts localhost >/dev/null || echo "is localhost-unknown"
  fi
  if [ -n "$etcd" ]; then
    existing=$etcd
    while [ ! -d "$existing" ]; do existing=$(dirname "$existing"); done
    # As etcd writes its log: small blocks, each synced. The file has no name while it is written.
    if file=$(mktemp "$existing/.sealift.XXXXXX" 2>/dev/null); then
      (
        exec 3>"$file"
        rm "$file"
        start=$(date +%s%N)
        timeout 4 dd if=/dev/zero of=/proc/self/fd/3 bs=2300 count=40 oflag=dsync 2>/dev/null || [ $? = 124 ] || exit 0
        echo "sync-microseconds $((($(date +%s%N) - start) / 40000))"
      ) || true
    fi
  fi
fi
