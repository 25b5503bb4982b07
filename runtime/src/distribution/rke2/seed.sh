#!/bin/sh
# Makes the snapshot in the folder $2 the data of a new etcd with this host alone in it.
# "unpack" shows that it is sound, before anything is given up for it. Follows starting.sh.
# The authorities are in the snapshot, locked by the token on standard input.
case $1 in
  unpack)
    rm -rf "$2.unpacked"
    etcdutl snapshot restore "$2/etcd.db" --data-dir "$2.unpacked" >/dev/null
    rm -rf "$2.unpacked"
    ;;
  plant)
    take_entry
    log=/etc/sealift/restore.log
    mkdir -p "${data:?}/agent/images"
    cp -rsf "${2%/state/*}/rootfs/images/." "$data/agent/images"
    # In a unit, since it runs containerd and a kubelet, and must leave neither behind.
    if ! timeout 1100 systemd-run -q --wait --collect --pipe -p Delegate=yes -p RuntimeMaxSec=1000 -E "PATH=$PATH" \
      "$(command -v rke2)" server --cluster-reset --cluster-reset-restore-path="$2/etcd.db" </dev/null >"$log" 2>&1; then
      grep -E 'level=(error|fatal)' "$log" | tail -n 8 | cut -c1-400 >&2
      exit 1
    fi
    rm "$log"
    ;;
esac
