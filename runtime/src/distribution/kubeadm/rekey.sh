#!/bin/sh
# Lets a kubelet whose certificate has run out start over from the kubeconfig on standard input.
(umask 077 && cat >/etc/kubernetes/bootstrap-kubelet.conf)
rm -f /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client-*
systemctl restart kubelet
for _ in $(seq 120); do
  if [ -e /var/lib/kubelet/pki/kubelet-client-current.pem ]; then
    rm /etc/kubernetes/bootstrap-kubelet.conf
    exit 0
  fi
  sleep 1
done
journalctl -q --no-pager -o cat -n 8 -u kubelet | cut -c1-400 >&2
echo "the kubelet got no new certificate" >&2
exit 1
