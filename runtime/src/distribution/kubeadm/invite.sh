#!/bin/sh
# Prints a join command for a host of role $1. Standard input is kubeadm's configuration.
config=$(mktemp /etc/sealift/invite.XXXXXX)
trap 'rm -f "$config"' EXIT
cat >"$config"

key=
if [ "$1" = master ]; then
  key=$(kubeadm init phase upload-certs --upload-certs --config "$config")
fi
kubeadm token create --print-join-command --kubeconfig /etc/kubernetes/admin.conf --config "$config"
[ -z "$key" ] || echo "--certificate-key $(echo "$key" | tail -n 1)"
