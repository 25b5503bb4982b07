#!/bin/sh
# Writes the files on standard input, one "mode unit path base64" to a line, and removes
# those of an earlier set-up that are not among them. Follows owning.sh.
state=/etc/sealift

# Units are listed here before their files change, so a restart is never forgotten.
touch "$state/restart" "$state/owned"
wanted=
while read -r mode unit path content; do
  wanted="$wanted $path "
  own "$path"
  (umask 077 && printf %s "$content" | base64 -d >"$path.sealift")
  chmod "$mode" "$path.sealift"
  if [ -e "$path" ] && [ "$(sha256sum <"$path")" = "$(sha256sum <"$path.sealift")" ]; then
    rm "$path.sealift"
  else
    echo "$unit" >>"$state/restart"
    mv "$path.sealift" "$path"
  fi
done
grep -v '^/opt/cni/bin/' "$state/owned" | while read -r path; do
  case $wanted in
    *" $path "*) ;;
    *)
      if [ -L "$path" ] || [ ! -e "$path" ]; then continue; fi
      case $path in /etc/systemd/system/*/*) ;; /etc/systemd/system/*) systemctl disable -q --now "${path##*/}" ;; esac
      disown_path "$path"
      ;;
  esac
done
set_aliases "$ALIASES"
