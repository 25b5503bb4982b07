#!/bin/sh
# Installs or upgrades the chart $2 as the release $1 in the namespace $3, within $4 seconds,
# with the values on standard input. Prints its objects with kubectl, which gets the
# remaining arguments.
name=$1 chart=$2 namespace=$3 seconds=$4
shift 4

# A release that was cut short stays "pending", and helm then refuses to touch it. Its last
# revision is only a Secret; without that, helm goes on from the one before.
kubectl delete secret -n "$namespace" --ignore-not-found \
  -l "owner=helm,name=$name,status in (pending-install,pending-upgrade,pending-rollback)" >/dev/null </dev/null
# The image's own values lie beside the chart, under its path or a folder's chart name. The build rendered it with them.
own=$chart.values.yaml
[ -e "$own" ] || [ -f "$chart" ] || own=${chart%/*}/$(helm show chart "$chart" </dev/null | sed -n 's/^name: //p').values.yaml
[ -e "$own" ] || own=/dev/null
upgrade() {
  helm upgrade --install "$name" "$chart" -n "$namespace" --create-namespace --timeout "${seconds}s" -f "$own" -f - "$@" >/dev/null
}
# Helm 4 applies on the server, and would stop at a field that anyone else has changed.
case $(helm version --short </dev/null) in
  v3.*) upgrade ;;
  *) upgrade --server-side=true --force-conflicts ;;
esac

# kubectl refuses -n beside objects of other namespaces, but not a context's default.
context=$(mktemp)
trap 'rm -f "$context"' EXIT
kubectl config view --minify -o jsonpath='{"contexts: [{name: own, context: {namespace: NAMESPACE, cluster: "}{.contexts[0].context.cluster}{", user: "}{.contexts[0].context.user}{"}}]"}' |
  sed "s/NAMESPACE/\"$namespace\"/" >"$context"
manifest=$(helm get manifest "$name" -n "$namespace")
if printf '%s\n' "$manifest" | grep -q '^kind:'; then
  printf '%s\n' "$manifest" | KUBECONFIG=$KUBECONFIG:$context kubectl --context own get --ignore-not-found -f - "$@"
fi
