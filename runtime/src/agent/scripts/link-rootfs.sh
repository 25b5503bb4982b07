#!/bin/sh
# Gives the cluster's folder $1 its rootfs, and makes each further argument lead to that folder.
# Follows owning.sh.
root=$1
shift
ln -sfT slots/base/current "$root/rootfs"
for path; do
  if [ "$(readlink -f "$path" || true)" = "$(readlink -f "$root")" ]; then continue; fi
  if [ -e "$path" ] || [ -L "$path" ]; then
    echo "the image's scripts expect the cluster at $path, and something else is there; move that away" >&2
    exit 1
  fi
  own "$path"
  ln -s "$root" "$path"
done
