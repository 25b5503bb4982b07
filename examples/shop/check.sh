#!/usr/bin/env bash
# Runs once the workloads of shop.yaml are ready. The install fails unless the shop answers.
set -euo pipefail

for _ in {1..30}; do
  kubectl get --raw /api/v1/namespaces/default/services/shop:80/proxy/ && exit
  sleep 1
done
echo "the shop does not answer" >&2
exit 1
