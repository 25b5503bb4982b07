#!/bin/sh
# Functions that keep track of what sealift put on this host, so that only that is removed.
state=/etc/sealift

owns() { grep -qxF -- "$1" "$state/owned" 2>/dev/null; }

# note_folder FOLDER: note it and its parents where they are yet to be made.
note_folder() {
  [ -n "$1" ] && [ ! -e "$1" ] || return 0
  note_folder "${1%/*}"
  echo "$1" >>"$state/folders"
}

# own PATH: note it before it is written, make its folder, and set aside what stood there.
own() {
  note_folder "${1%/*}"
  mkdir -p "${1%/*}"
  owns "$1" && return
  if [ -e "$1" ] || [ -L "$1" ]; then
    mkdir -p "$state/replaced${1%/*}"
    cp -a "$1" "$state/replaced$1"
  fi
  echo "$1" >>"$state/owned"
}

# disown_path PATH: remove it, or put back what stood there.
disown_path() {
  if [ -e "$state/replaced$1" ] || [ -L "$state/replaced$1" ]; then
    rm -f "$1"
    cp -a "$state/replaced$1" "$1"
  else
    rm -f "$1"
  fi
  grep -vxF -- "$1" "$state/owned" >"$state/owned.new" || true
  mv "$state/owned.new" "$state/owned"
  rm -f "$state/replaced$1"
}

# set_aliases LINES: replace our lines in /etc/hosts, in place, as it may be a mount.
set_aliases() {
  [ "$(sed -n 's/ # sealift$//p' /etc/hosts 2>/dev/null)" = "$1" ] && return
  grep -v ' # sealift$' /etc/hosts >"$state/hosts.new" || true
  [ -z "$1" ] || printf '%s\n' "$1" | sed 's/$/ # sealift/' >>"$state/hosts.new"
  cat "$state/hosts.new" >/etc/hosts
  rm "$state/hosts.new"
}

# note_prepared: what hooks and a base's scripts put where kubeadm works, before it first runs.
note_prepared() {
  [ ! -e "$state/prepared" ] || return 0
  find /etc/kubernetes /var/lib/kubelet /etc/cni/net.d -path /etc/kubernetes/pki -prune -o ! -type d -print \
    >"$state/prepared.new" 2>/dev/null || true
  mv "$state/prepared.new" "$state/prepared"
}

# kubernetes_files: all that lies among Kubernetes's settings.
kubernetes_files() {
  find /etc/kubernetes /etc/cni/net.d /etc/rancher/rke2 /var/lib/rancher/rke2/server/manifests ! -type d 2>/dev/null || true
}

# note_hooked BEFORE: those of them that are new since the list BEFORE. A hook runs only once,
# so clearing a failed join must leave its work.
note_hooked() { kubernetes_files | grep -vxF -- "${1:-none}" >>"$state/hooked" || true; }

# purge FOLDER: empty it, but for mounts, what it held before sealift came, and the lines of $spared.
purge() {
  [ -d "$1" ] || return 0
  kept=$(
    cat "$state/found" 2>/dev/null || true
    echo "${spared:-}"
    cut -d' ' -f5 /proc/self/mountinfo | sed 's/\\/\\0/g' | while read -r mount; do printf '%b\n' "$mount"; done
  )
  purge_inside "$(readlink -f "$1")"
}

purge_inside() {
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ -e "$entry" ] || [ -L "$entry" ] || continue
    case "
$kept
" in
      *"
$entry
"*) ;;
      *"
$entry/"*) purge_inside "$entry" ;;
      *) rm -rf -- "$entry" ;;
    esac
  done
}
