#!/bin/sh
# Fails on keys that RKE2 does not know: $1 are those for servers, $2 those for agents.
unknown() {
  flags=$(rke2 "$1" --help 2>&1)
  printf '%s\n' "$2" | while read -r key; do
    [ -z "$key" ] || printf '%s\n' "$flags" | grep -qF -e "--$key " -e "--$key," || echo "an RKE2 $1 has no key $key"
  done
}

faults=$(unknown server "$1" && unknown agent "$2")
[ -z "$faults" ] || {
  echo "$faults" >&2
  exit 1
}
