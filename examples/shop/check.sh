#!/usr/bin/env bash
# Runs once the workloads of shop.yaml are ready. The install fails unless the shop serves its page.
set -euo pipefail

page=$(kubectl get configmap shop -o 'jsonpath={.data.index\.html}')
# The kubelet refreshes a mounted ConfigMap about once a minute, or at once if its pod changes.
kubectl annotate --overwrite pods -l app=shop "checked-at=$(date +%s)" >/dev/null || true
for _ in {1..90}; do
  if answer=$(kubectl get --raw /api/v1/namespaces/default/services/shop:80/proxy/) && [ "$answer" = "$page" ]; then
    echo "$page"
    exit
  fi
  sleep 1
done
echo "the shop does not serve its page" >&2
exit 1
