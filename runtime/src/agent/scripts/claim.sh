#!/bin/sh
# Marks this host as a member. Standard input is its receipt; $1 is the cluster's folder, and
# the rest are other folders that the cluster will write in, whose present content is not sealift's to remove.
# PARTS is set for a host that is a Node already. Follows owning.sh.
state=/etc/sealift
mkdir -p "$state"
chmod 700 "$state"
root=$1
shift
note_folder "${root%/*}"
for folder; do
  note_folder "$folder"
  [ -d "$folder" ] || continue
  folder=$(readlink -f "$folder")
  case $folder in
    # Certificates that the user brought share folders with those made later.
    /etc/*) find "$folder" ! -type d ;;
    *) find "$folder" -mindepth 1 -maxdepth 1 ;;
  esac
done >"$state/found"
if [ -n "$PARTS" ]; then
  # What kubeadm does not make again is the user's: an audit policy, the key of encrypted Secrets.
  made='(admin|super-admin|(bootstrap-)?kubelet|controller-manager|scheduler)\.conf|tmp/.*'
  made="$made|manifests/(etcd|kube-(apiserver|controller-manager|scheduler))\.yaml"
  made="$made|pki/(ca|sa|apiserver|apiserver-kubelet-client|front-proxy-(ca|client))\.[a-z]*"
  if [ -e /etc/kubernetes/manifests/etcd.yaml ]; then made="$made|pki/(etcd/.*|apiserver-etcd-client\..*)"; fi
  kubernetes_files | grep -vxE "/etc/kubernetes/($made)" >>"$state/found" || true
  : >"$state/prepared"
  echo "$PARTS" >"$state/joined"
fi
cat >"$state/receipt.new"
sync "$state/found" "$state/receipt.new"
mv "$state/receipt.new" "$state/receipt.json"
