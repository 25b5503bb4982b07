#!/bin/sh
# Gives this host new certificates. Follows starting.sh. An agent asks for them at each start.
set -eu
if [ "$KUBELET_UNIT" = rke2-server ]; then
  systemctl stop rke2-server
  rke2 certificate rotate >/dev/null || {
    start_rke2
    exit 1
  }
fi
start_rke2
