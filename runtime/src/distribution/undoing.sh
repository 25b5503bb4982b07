#!/bin/sh
# Functions that keep a host's files in UNDO while it moves to another release, and bring them
# back. Follows owning.sh. The script that uses them lists its own with other_files.
state=/etc/sealift

files() {
  cat "$state/owned"
  cut -d' ' -f2 "$state"/parts/* 2>/dev/null || true
  printf '%s\n' "$state/owned" "$state"/parts/*
  other_files
}

save_files() {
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
}

# restore_files: leaves the paths of those that differed in $changed.
restore_files() {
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
}

restart_parts() {
  rm -f "$state/restart" "$state"/parts-before/*
  cut -d' ' -f2 "$state"/parts/* 2>/dev/null | sed -n 's|.*/\(.*\.service\)$|\1|p' | xargs -r systemctl restart
}
