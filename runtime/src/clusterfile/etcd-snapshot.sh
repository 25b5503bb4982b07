# shellcheck shell=sh
pki=/etc/kubernetes/pki/etcd
[ ! -d "$1" ] || set -- "$1/snapshot.db"
mkdir -p "${1%/*}/" && umask 077 &&
  etcdctl --cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key snapshot save "$1"
