#!/bin/sh
# Removes sealift's own files from this host; the cluster's folder is $1. Follows owning.sh.
# The receipt goes last, so that an interrupted wipe can be finished.
state=/etc/sealift
touch "$state/cleared"

cut -d' ' -f2 "$state"/parts/* 2>/dev/null | while read -r file; do
  case $file in *.service) systemctl disable -q --now "${file##*/}" 2>/dev/null || true ;; esac
  rm -f "$file"
done
if [ -e "$state/owned" ]; then
  sort "$state/owned" | while read -r path; do disown_path "$path"; done
fi
set_aliases ""
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi
purge "$1"
rmdir "$1" 2>/dev/null || true
# Folders that were made for the cluster go, unless someone has put something else in them.
sort -ru "$state/folders" 2>/dev/null | xargs -r rmdir 2>/dev/null || true
find "$state" -mindepth 1 -maxdepth 1 ! -name receipt.json ! -name wiping -exec rm -rf {} +
rm -f "$state/receipt.json" "$state/wiping"
rmdir "$state"
