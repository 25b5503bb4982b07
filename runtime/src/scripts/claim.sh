#!/bin/sh
# Marks this host as a member. Standard input is its receipt; the arguments are the
# folders that the cluster will write in, whose present content is not sealift's to remove.
state=/etc/sealift
mkdir -p "$state"
chmod 700 "$state"
for folder; do
  [ -d "$folder" ] || continue
  folder=$(readlink -f "$folder")
  case $folder in
    # Certificates that the user brought share folders with those made later.
    /etc/*) find "$folder" ! -type d ;;
    *) find "$folder" -mindepth 1 -maxdepth 1 ;;
  esac
done >"$state/found"
cat >"$state/receipt.new"
sync "$state/found" "$state/receipt.new"
mv "$state/receipt.new" "$state/receipt.json"
