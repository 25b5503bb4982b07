#!/bin/sh
# Makes the bundled images available by the way $1, and notes the digest $3. Follows watching.sh.
# $2 is the cluster's folder. Standard input has a "registry repository tag digest" line for each.
storage=$2/rootfs/registry/docker/registry/v2
root=$2

# point FILE DIGEST
point() { mkdir -p "${1%/*}" && printf %s "$2" >"$1"; }

# add REPOSITORY DIGEST: a blob, and all that it names if it is a manifest or an index.
add() (
  hex=${2#sha256:}
  for blob in "$root"/slots/*/current/container-images/blobs/sha256/"$hex"; do [ ! -e "$blob" ] || break; done
  [ -e "$blob" ] || exit 0
  place=$storage/blobs/sha256/$(echo "$hex" | cut -c1-2)/$hex
  mkdir -p "$place"
  [ -e "$place/data" ] || { cp --reflink=auto "$blob" "$place/new" && mv "$place/new" "$place/data"; }
  if [ "$(head -c 1 "$blob" | tr -d '\0')" = '{' ] && grep -q '"schemaVersion"' "$blob"; then
    grep -o 'sha256:[0-9a-f]\{64\}' "$blob" | while read -r digest; do add "$1" "$digest"; done
    point "$storage/repositories/$1/_manifests/revisions/sha256/$hex/link" "$2"
  else
    point "$storage/repositories/$1/_layers/sha256/$hex/link" "$2"
  fi
)

case $1 in
  # Into a containerd whose configuration is the user's. Pinned, as nothing would fetch them again.
  pull)
    while read -r registry repository tag digest; do
      name=$registry/$repository
      pull_image 1h "$name@$digest"
      [ "$tag" = - ] || ctr -n k8s.io images tag --force "$name@$digest" "$name:$tag" >/dev/null
      ctr -n k8s.io images label "$name@$digest" io.cri-containerd.pinned=pinned >/dev/null
    done
    ;;
  # Into the storage of the registry that the base's scripts run.
  registry)
    for theirs in "$root"/slots/app-*/current/registry/docker/registry/v2; do
      if [ -d "$theirs" ]; then mkdir -p "$storage" && cp -a --reflink=auto "$theirs/." "$storage"; fi
    done
    while read -r _ repository tag digest; do
      add "$repository" "$digest"
      [ "$tag" = - ] || point "$storage/repositories/$repository/_manifests/tags/$tag/current/link" "$digest"
    done
    ;;
esac
echo "$3" >/etc/sealift/stocked
