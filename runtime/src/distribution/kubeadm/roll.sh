#!/bin/sh
# One step, $1, of moving this host to another release. Follows owning.sh, watching.sh and undoing.sh.
# kubeadm's single phases are used, not "kubeadm upgrade": they change this host alone, so
# the copy of its files in UNDO is all that it takes to go back.
state=/etc/sealift
manifests=/etc/kubernetes/manifests
config=$state/kubeadm.yaml
trap 'rm -f "$config"' EXIT
(umask 077 && cat >"$config")

phase() { kubeadm init phase "$@" --config "$config" >/dev/null; }

# pull: the images in IMAGES, each NAME@DIGEST, as a tag that is here may be another image's.
pull() {
  for image in $IMAGES; do
    had=$(ctr -n k8s.io images ls "name==\"${image%@*}\"" | sed -n '2s/.* \(sha256:[0-9a-f]*\) .*/\1/p')
    [ "$had" != "${image#*@}" ] || continue
    pull_image 1h "${image%:*@*}@${image#*@}"
    if [ -n "$had" ]; then
      ctr -n k8s.io images tag --force "${image%@*}" "${image%:*@*}@$had" >/dev/null
      echo "${image%:*@*}@$had ${image%@*}" >>"$UNDO/tags"
    fi
    ctr -n k8s.io images tag --force "${image%:*@*}@${image#*@}" "${image%@*}" >/dev/null
  done
}

# replace POD PHASE...: rewrite its manifest, and wait for the new container.
replace() {
  pod=$1
  shift
  before=$(containers "$pod/$pod")
  had=$(cat "$manifests/$pod.yaml" 2>/dev/null || true)
  phase "$@"
  if [ "$had" = "$(cat "$manifests/$pod.yaml")" ]; then end_containers "$before"; fi
  await_container "$pod/$pod" "$before"
}

# The files of kubeadm's that a roll may change.
other_files() {
  printf '%s\n' "$manifests"/etcd.yaml "$manifests"/kube-*.yaml \
    /var/lib/kubelet/config.yaml /var/lib/kubelet/instance-config.yaml /var/lib/kubelet/kubeadm-flags.env
}

case $1 in
  begin) save_files ;;
  runtime) [ -n "${socket:-}" ] || restart_unit containerd ;;
  control-plane)
    pull
    kubeadm certs renew all --config "$config" >/dev/null
    for name in apiserver controller-manager scheduler; do replace "kube-$name" control-plane "$name"; done
    ;;
  kubelet)
    # kubeadm would take a worker's lone CA certificate for a broken outside authority.
    sed -i 's|"kind":"ClusterConfiguration"|&,"certificatesDir":"/nonexistent"|' "$config"
    phase kubelet-start
    await_unit kubelet
    ;;
  etcd)
    pull
    replace etcd etcd local
    ;;
  undo)
    systemctl stop kubelet
    restore_files
    [ -n "${socket:-}" ] || restart_unit containerd
    if [ -e "$UNDO/tags" ]; then tac "$UNDO/tags" | xargs -n2 ctr -n k8s.io images tag --force >/dev/null; fi
    restart_parts
    pods=$(for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
      case ${changed:-} in *" $manifests/$pod.yaml "*) echo "$pod" ;; esac
    done)
    before=$(for pod in $pods; do containers "$pod/$pod"; done)
    restart_unit kubelet
    for pod in $pods; do await_container "$pod/$pod" "$before"; done
    ;;
  adopt)
    phase upload-config kubeadm
    printf '%s\n' "$OBJECTS" | kubectl apply -f - >/dev/null
    ;;
  publish)
    phase upload-config all
    phase bootstrap-token --skip-token-print
    phase addon all
    printf '%s\n' "$OBJECTS" | kubectl apply -f - >/dev/null
    ;;
esac
