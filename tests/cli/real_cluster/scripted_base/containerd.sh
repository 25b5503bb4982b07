#!/bin/bash
# Installs containerd from ../bin. RegistryURL, if set, is where the pause image is.
set -eu
cd "$(dirname "$0")/.."
install -t /usr/local/bin bin/{containerd,containerd-shim-runc-v2,ctr,runc}
mkdir -p /etc/containerd
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${RegistryURL:-registry.k8s.io}/pause:3.10.1"
restrict_oom_score_adj = true
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "${CERTS:-/etc/containerd/certs.d}"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
END
cat >/etc/systemd/system/containerd.service <<END
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
[Install]
WantedBy=multi-user.target
END
systemctl enable -q --now containerd
