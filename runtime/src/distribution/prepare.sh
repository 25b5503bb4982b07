#!/bin/sh
# Puts programs and kernel settings in place. Follows owning.sh.
# $1 is the cluster's folder, $2 the verified copy of sealift.
# LINKS has a "target path" line for each link. With SPARE_PLUGINS, the host's own CNI plugins stay.
state=/etc/sealift

# copy FROM TO: succeeds if TO had to be replaced. A running program keeps its old file.
copy() {
  if [ -e "$2" ] && [ "$(cksum <"$1")" = "$(cksum <"$2")" ]; then return 1; fi
  { mkdir -p "${2%/*}" && cp "$1" "$2.sealift" && chmod 755 "$2.sealift" && mv "$2.sealift" "$2"; } || exit 1
}

# link TARGET PATH: unless the user has something there, or the image lacks the target.
link() {
  if [ -e "$2" ] || [ -L "$2" ]; then return; fi
  case $1 in */rootfs/*) [ -e "$1" ] || return 0 ;; esac
  own "$2"
  ln -s "$1" "$2"
}

if copy "$2" "$1/bin/sealift"; then
  echo sealift-node >>"$state/restart"
  [ ! -e /etc/systemd/system/sealift-mirror.service ] || echo sealift-mirror >>"$state/restart"
fi
# Copies, not links: network add-ons mount this folder into their pods and write to it.
for plugin in "$1"/rootfs/cni/*; do
  [ -f "$plugin" ] || continue
  if [ -n "$SPARE_PLUGINS" ] && [ -e "/opt/cni/bin/${plugin##*/}" ] && ! owns "/opt/cni/bin/${plugin##*/}"; then continue; fi
  own "/opt/cni/bin/${plugin##*/}"
  copy "$plugin" "/opt/cni/bin/${plugin##*/}" || true
done
printf '%s\n' "$LINKS" | while read -r target path; do
  if [ -n "$target" ]; then link "$target" "$path"; fi
done

mkdir -p "$1/state" "$STATIC_PODS"
printf '%s\n' "$MASTERS" >"$1/state/masters.new"
mv "$1/state/masters.new" "$1/state/masters"

if [ -e /etc/NetworkManager/conf.d/sealift.conf ]; then systemctl try-reload-or-restart NetworkManager; fi

# A module that is built into the kernel cannot be loaded; the settings below show if one lacks.
for module in $MODULES; do modprobe -q "$module" 2>/dev/null || true; done
grep -v '^#' /etc/sysctl.d/99-sealift.conf | while read -r name _ value; do
  echo "$value" >"/proc/sys/$(echo "$name" | tr . /)"
done
