#!/bin/sh
# Saves etcd and the certificates in the folder $1. With $2, keeps only that many folders
# beside it whose names start as its does. Standard output is the time.
set -eu
umask 077
pki='{{pki}}'
rm -rf "$1.new"
mkdir -p "$1.new"
timeout 1800 etcdctl --endpoints='{{endpoint}}' --cacert="$pki/etcd/{{ca}}" \
  --cert="$pki/etcd/{{client}}.crt" --key="$pki/etcd/{{client}}.key" \
  snapshot save "$1.new/etcd.db" >/dev/null
(cd "$pki" && find . -type f) | while read -r file; do
  echo "$(base64 <"$pki/$file" | tr -d '\n') $file"
done >"$1.new/certificates"
cp /etc/sealift/record.json "$1.new/record.json"
sync -f "$1.new"
rm -rf "$1"
mv "$1.new" "$1"
if [ $# -gt 1 ]; then
  find "${1%/*}" -maxdepth 1 -path "${1%%-[0-9]*[0-9]Z}-*Z" | sort | head -n "-$2" | xargs -r rm -rf
fi
date +%s
