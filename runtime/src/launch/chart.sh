#!/bin/sh
# Installs or upgrades the chart $2 as the release $1, within $3 seconds, and prints its
# objects with kubectl, which gets the remaining arguments.
name=$1 chart=$2 seconds=$3
shift 3

# A release that was cut short stays "pending", and helm then refuses to touch it. Its last
# revision is only a Secret; without that, helm goes on from the one before.
kubectl delete secret -l "owner=helm,name=$name,status in (pending-install,pending-upgrade,pending-rollback)" >&2
helm upgrade --install "$name" "$chart" --timeout "${seconds}s" >&2
manifest=$(helm get manifest "$name")
if printf '%s\n' "$manifest" | grep -q '^kind:'; then
  printf '%s\n' "$manifest" | kubectl get --ignore-not-found -f - "$@"
fi
