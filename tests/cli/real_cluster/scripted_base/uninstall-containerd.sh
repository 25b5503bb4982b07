#!/bin/bash
# Undoes the other scripts.
systemctl disable -q --now containerd kubelet
systemctl stop hub
rm -rf /etc/systemd/system/{containerd,kubelet}.service /etc/hub.yml /etc/containerd/config.toml /var/lib/containerd /opt/containerd
rm -f /usr/local/bin/{containerd,containerd-shim-runc-v2,ctr,runc,kubeadm,kubelet,kubectl,docker-registry}
