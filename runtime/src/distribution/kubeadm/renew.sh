#!/bin/sh
# Renews this control-plane host's certificates, and restarts what holds them. Follows watching.sh.
set -eu
config=/etc/sealift/renew.yaml
pki=/etc/kubernetes/pki

# Renewal keeps a certificate's names, so the API server's is made anew, with today's.
work=$(mktemp -d /etc/sealift/renew.XXXXXX)
trap 'rm -rf "$work"' EXIT
cp -p $pki/ca.crt $pki/ca.key "$work"
sed "s|\"kind\":\"ClusterConfiguration\"|&,\"certificatesDir\":\"$work\"|" $config >"$work/config"
kubeadm init phase certs apiserver --config "$work/config" >/dev/null
mv "$work/apiserver.key" "$work/apiserver.crt" $pki
kubeadm certs renew all --config $config >/dev/null

# A kubelet whose own certificate has run out exits, and starts no pod, unless it finds this.
# Restarting it also ends the long waits between restarts of pods that have been failing.
kubeadm kubeconfig user --config $config --org system:nodes --client-name "system:node:$NODE" \
  --validity-period 1h >"$work/bootstrap"
install -m 600 "$work/bootstrap" /etc/kubernetes/bootstrap-kubelet.conf
restart_unit kubelet

# etcd reads its certificates at each connection, and is left running.
for pod in kube-apiserver kube-controller-manager kube-scheduler; do
  before=$(containers "$pod/$pod")
  end_containers "$before"
  await_container "$pod/$pod" "$before"
done
