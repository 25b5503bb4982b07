#!/bin/sh
# Gives this host new certificates. Follows starting.sh. An agent asks for them at each start.
set -eu
# Where they have run out, no server is ready until most have been renewed.
if serves; then start=start_rke2; else start="systemctl start --no-block $KUBELET_UNIT"; fi
systemctl stop "$KUBELET_UNIT"
status=0
if [ "$KUBELET_UNIT" = rke2-server ]; then rke2 certificate rotate >/dev/null || status=$?; fi
$start
exit $status
