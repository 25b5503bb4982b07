#!/bin/sh
# The DNS pods all start on the first Node, and nothing moves them when others join. Losing
# that host would then stop DNS for five minutes. A replacement prefers a Node that has none.
system() { kubectl --request-timeout=15s -n kube-system "$@"; }

nodes=$(system get nodes -o name)
[ "$(echo "$nodes" | wc -l)" -gt 1 ] || exit 0
columns='custom-columns=:.metadata.name,:.spec.nodeName,:.status.containerStatuses[0].ready'
pods=$(system get pods -l k8s-app=kube-dns --no-headers -o "$columns")
# One that can be spared: another must be answering.
spare=$(echo "$pods" | awk '
  !seen[$2]++ { places++ }
  $3 == "true" && !kept++ { next }
  { spare = $1 }
  END { if (places == 1 && kept) print spare }')
[ -z "$spare" ] || system delete pod --wait=false "$spare" >/dev/null
