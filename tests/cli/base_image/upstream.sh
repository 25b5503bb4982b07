# shellcheck shell=bash
# Lays out, below the working folder, the files of upstream's releases for architecture $1, with
# upstream's paths and its four kinds of checksum file. Each program is a line that names it.
arch=$1 top=$PWD

programs() { for name; do mkdir -p "$(dirname "$name")" && echo "${name##*/} for $arch" >"$name"; done; }
folder() { mkdir -p "$top/$1" && cd "$top/$1" || exit; }

# archive FILE MEMBER...
archive() {
  mkdir members
  (cd members && programs "${@:2}" && chmod 755 "${@:2}" && tar -czf "../$1" "${@:2}")
  rm -r members
}

folder "k8s/release/v1.34.0/bin/linux/$arch"
programs kubeadm kubelet kubectl
for name in kube*; do printf %s "$(sha256sum <"$name" | cut -d' ' -f1)" >"$name.sha256"; done

folder github/containerd/containerd/releases/download/v2.3.7
name=containerd-static-2.3.7-linux-$arch.tar.gz
archive "$name" bin/{containerd,containerd-shim-runc-v2,containerd-stress,ctr}
sha256sum "$name" >"$name.sha256sum"

folder github/opencontainers/runc/releases/download/v1.5.1
programs runc.{amd64,arm64,s390x}
sums=$(sha256sum runc.*)
printf '%s\n' '-----BEGIN PGP SIGNED MESSAGE-----' 'Hash: SHA256' '' "$sums" \
  '-----BEGIN PGP SIGNATURE-----' '' 'c2lnbmF0dXJl' '-----END PGP SIGNATURE-----' >runc.sha256sum

folder github/containernetworking/plugins/releases/download/v1.9.1
name=cni-plugins-linux-$arch-v1.9.1.tgz
archive "$name" ./bridge ./host-local ./loopback
sha256sum "$name" >"$name.sha256"

folder github/etcd-io/etcd/releases/download/v3.6.11
for name in etcd-v3.6.11-linux-{amd64,arm64}; do archive "$name.tar.gz" "$name"/{etcd,etcdctl,etcdutl,README.md}; done
sha256sum etcd-* >SHA256SUMS

folder helm
name=helm-v4.2.0-linux-$arch.tar.gz
archive "$name" "linux-$arch"/{helm,LICENSE}
sha256sum <"$name" | cut -d' ' -f1 >"$name.sha256"
