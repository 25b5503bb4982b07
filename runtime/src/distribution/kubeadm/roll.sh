#!/bin/sh
# One step, $1, of moving this host to another release. Follows owning.sh and watching.sh.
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
    ctr -n k8s.io images pull --hosts-dir "${hosts_dir:?}" "${image%:*@*}@${image#*@}" >/dev/null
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

# The files that a roll may change.
files() {
  cat "$state/owned"
  cut -d' ' -f2 "$state"/parts/* 2>/dev/null || true
  printf '%s\n' "$state/owned" "$state"/parts/* "$manifests"/etcd.yaml "$manifests"/kube-*.yaml \
    /var/lib/kubelet/config.yaml /var/lib/kubelet/instance-config.yaml /var/lib/kubelet/kubeadm-flags.env
}

case $1 in
  begin)
    # An interrupted roll has saved the true start already.
    if [ ! -d "$UNDO" ]; then
      rm -rf "$UNDO.new"
      (umask 077 && mkdir -p "$UNDO.new/files")
      files | while read -r file; do
        if [ -f "$file" ] && [ ! -L "$file" ]; then cp -p --parents "$file" "$UNDO.new/files"; fi
      done
      echo "$START" >"$UNDO.new/start"
      sync -f "$UNDO.new"
      mv "$UNDO.new" "$UNDO"
    fi
    ;;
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
    changed=
    for file in $(files | sort -u); do
      if [ -f "$file" ] && [ ! -L "$file" ] && [ ! -e "$UNDO/files$file" ]; then
        case $file in /etc/systemd/system/*/*) ;; /etc/systemd/system/*) systemctl disable -q --now "${file##*/}" ;; esac
        if owns "$file"; then disown_path "$file"; else rm "$file"; fi
      fi
    done
    for file in $(cd "$UNDO/files" && find . -type f | cut -c2-); do
      if [ -e "$file" ] && [ "$(cksum <"$file")" = "$(cksum <"$UNDO/files$file")" ]; then continue; fi
      cp -p "$UNDO/files$file" "${file%/*}/.sealift.new"
      mv "${file%/*}/.sealift.new" "$file"
      changed="$changed $file "
    done
    systemctl daemon-reload
    [ -n "${socket:-}" ] || restart_unit containerd
    if [ -e "$UNDO/tags" ]; then tac "$UNDO/tags" | xargs -n2 ctr -n k8s.io images tag --force >/dev/null; fi
    rm -f "$state/restart" "$state"/parts-before/*
    cut -d' ' -f2 "$state"/parts/* 2>/dev/null | sed -n 's|.*/\(.*\.service\)$|\1|p' | xargs -r systemctl restart
    pods=$(for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
      case $changed in *" $manifests/$pod.yaml "*) echo "$pod" ;; esac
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
