#!/bin/sh
# Starts this host for the first time, and marks it as joined. Follows starting.sh.
# Standard input lets it in. OBJECTS, if not empty, are applied to the new cluster.
state=/etc/sealift
take_entry
if ! start_rke2; then
  # Otherwise it would join later, with nobody looking.
  systemctl stop "$KUBELET_UNIT"
  rm "${entry:?}"
  exit 1
fi
[ -z "$OBJECTS" ] || printf '%s\n' "$OBJECTS" | kubectl apply -f - >/dev/null
echo "$PARTS" >"$state/joined.new"
sync -f "$state" /var/lib/rancher/rke2
mv "$state/joined.new" "$state/joined"
sync "$state"
