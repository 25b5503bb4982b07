#!/bin/bash
# Installs the kubelet.
set -eu
install -t /usr/local/bin ../bin/kube{adm,let,ctl}
cat >/etc/systemd/system/kubelet.service <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf
Restart=always
[Install]
WantedBy=multi-user.target
END
systemctl enable -q kubelet
