#!/bin/bash
# Karmada's etcd lies in a folder of its host, which outlives an uninstall. A new Karmada on that
# data has the old one's webhooks, Secrets and members. KARMADA_OLD_DATA says what to do with it.
set -euo pipefail
folder=/var/lib/karmada-system/karmada-etcd

case $KARMADA_OLD_DATA in
  keep) exit 0 ;;
  refuse) action='test ! -e /data/karmada-system/karmada-etcd/member' ;;
  wipe) action='rm -rf /data/karmada-system/karmada-etcd/member' ;;
  *) echo "KARMADA_OLD_DATA is refuse, keep or wipe" >&2 && exit 1 ;;
esac
# The data of a Karmada that is installed is its own.
[ -z "$(kubectl get -n karmada-system statefulset etcd --ignore-not-found -o name)" ] || exit 0

image=$(helm template karmada karmada.tgz -f karmada.tgz.values.yaml | grep -o '[^ "]*/kubectl[:@][^ "]*' | sed -n 1p)
pods() { kubectl -n kube-system "$1" pods -l app=karmada-old-data "${@:2}"; }
pods delete >/dev/null
trap 'pods delete --wait=false >/dev/null' EXIT
for node in $(kubectl get nodes --no-headers | awk '$2 ~ /^Ready/ { print $1 }'); do
  kubectl create -f - >/dev/null <<END
apiVersion: v1
kind: Pod
metadata: {generateName: karmada-old-data-, namespace: kube-system, labels: {app: karmada-old-data}}
spec:
  nodeName: $node
  restartPolicy: Never
  tolerations: [{operator: Exists}]
  volumes: [{name: data, hostPath: {path: /var/lib}}]
  containers:
    - name: look
      image: $image
      imagePullPolicy: IfNotPresent
      command: [bash, -c, "$action"]
      securityContext: {runAsUser: 0}
      volumeMounts: [{name: data, mountPath: /data}]
END
done

for _ in $(seq 120); do
  phases=$(pods get --no-headers -o custom-columns=:.spec.nodeName,:.status.phase)
  grep -qE 'Pending|Running' <<<"$phases" || break
  sleep 1
done
if grep -E 'Pending|Running' <<<"$phases" >&2; then
  echo "cannot look for old data on those Nodes" >&2
  exit 1
fi
found=$(awk '$2 != "Succeeded" { print $1 }' <<<"$phases" | xargs)
if [ -n "$found" ]; then
  echo "the data of an earlier Karmada lies in $folder on $found" >&2
  echo "run this again with -e KARMADA_OLD_DATA=wipe, or =keep" >&2
  exit 1
fi
