#!/bin/sh
# Removes sealift's own files from this host; the cluster's folder is $1. Follows owning.sh.
# The receipt goes last, so that an interrupted wipe can be finished.
state=/etc/sealift

if [ -e "$state/owned" ]; then
  paths=$(cat "$state/owned")
  for path in $paths; do
    disown_path "$path"
    case $path in
      /etc/containerd/* | /opt/cni/* | /root/.kube/*)
        # Empty folders go too, but never the system's own at the top.
        below=${path#/*/}
        (cd "${path%"$below"}" && rmdir -p "${below%/*}") 2>/dev/null || true
        ;;
    esac
  done
fi
set_aliases ""
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
purge "$1"
rmdir "$1" 2>/dev/null || true
if [ "${1%/*}" = /var/lib/sealift ]; then rmdir /var/lib/sealift 2>/dev/null || true; fi
find "$state" -mindepth 1 -maxdepth 1 ! -name receipt.json ! -name wiping -exec rm -rf {} +
rm -f "$state/receipt.json" "$state/wiping"
rmdir "$state"
