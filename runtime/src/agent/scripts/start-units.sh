#!/bin/sh
# Enables the units in ENABLE, starts those in START, and restarts those whose files changed.
state=/etc/sealift

fail() {
  echo "$1 does not start:" >&2
  journalctl -q --no-pager -o cat -n 15 -u "$1" >&2
  exit 1
}

sync -f "$state"
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  [ -z "$ENABLE" ] || echo "$ENABLE" | xargs systemctl enable -q
  grep -vx -- - "$state/restart" | sort -u | while read -r unit; do
    # A runtime that a hook installs later is not there yet.
    if systemctl cat "$unit" >/dev/null 2>&1; then systemctl try-restart "$unit" || fail "$unit"; fi
  done
  for unit in $START; do
    systemctl reset-failed "$unit" 2>/dev/null || true
    systemctl start "$unit" || fail "$unit"
  done
fi
rm "$state/restart"
