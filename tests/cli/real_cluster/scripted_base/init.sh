#!/bin/bash
# sealos's one script for a host. Its bases lead every name to their registry themselves.
set -eu
hub=${registryDomain:?}:${registryPort:?}
mkdir -p /etc/containerd/certs.d/_default
printf '[host."http://%s"]\n' "$hub" >/etc/containerd/certs.d/_default/hosts.toml
RegistryURL='' bash containerd.sh
bash init-kube.sh
