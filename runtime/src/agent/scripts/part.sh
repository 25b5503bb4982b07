#!/bin/sh
# Does $1 (place, restore or remove) for the static pod or service named $2. Follows watching.sh.
# To place one, standard input is its content, FILE its path, INPUTS a digest of all that it
# is made of, and CONTAINERS a pod's POD/CONTAINER names.
parts=/etc/sealift/parts
mark=$parts/$2
old=/etc/sealift/parts-before/$2
mkdir -p "$parts" "${old%/*}"
if [ "$1" != place ]; then
  [ -e "$mark" ] || exit 0
  read -r _ FILE <"$mark"
fi

# put: standard input becomes FILE. The kubelet passes over a name that starts with a dot.
put() {
  cat >"${FILE%/*}/.sealift.new"
  mv "${FILE%/*}/.sealift.new" "$FILE"
}

start() {
  case $FILE in
    *.service)
      systemctl daemon-reload
      systemctl enable -q "${FILE##*/}"
      restart_unit "${FILE##*/}"
      ;;
    *) for name in ${CONTAINERS:-}; do await_container "$name" "$before" || return 1; done ;;
  esac
}

remove() {
  case $FILE in
    *.service)
      systemctl disable -q --now "${FILE##*/}" 2>/dev/null || true
      systemctl reset-failed "${FILE##*/}" 2>/dev/null || true
      ;;
  esac
  rm -f "$FILE" "$old" "$mark"
  systemctl daemon-reload
}

before=$(for name in ${CONTAINERS:-}; do containers "$name"; done)
case $1 in
  place)
    if [ ! -e "$mark" ]; then
      if [ -e "$FILE" ]; then
        echo "$FILE is there already, and sealift did not write it" >&2
        exit 1
      fi
      echo "none $FILE" >"$mark"
    elif [ -e "$FILE" ] && [ ! -e "$old" ] && ! grep -q '^none ' "$mark"; then
      cp "$FILE" "$old"
    fi
    had=$(cat "$FILE" 2>/dev/null || true)
    put
    # The same pod, on other files of the release.
    if [ -n "$before" ] && [ "$had" = "$(cat "$FILE")" ]; then end_containers "$before"; fi
    start
    echo "$INPUTS $FILE" >"$mark"
    rm -f "$old"
    ;;
  restore)
    if [ -e "$old" ]; then
      put <"$old"
      rm "$old"
      start
    elif grep -q '^none ' "$mark"; then
      remove
    fi
    ;;
  remove) remove ;;
esac
