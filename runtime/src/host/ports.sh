#!/bin/sh
# Connects to each ADDRESS:PORT, all at once, and prints "refused" or "blocked" before those that fail.
# This runs before the agent is on the host, and only bash can open a socket there.
command -v bash >/dev/null || exit 0
for target; do
  address=$(echo "${target%:*}" | tr -d '[]')
  {
    # shellcheck disable=SC2016 # the inner shell expands them
    if said=$(timeout 8 bash -c ': <>"/dev/tcp/$0/$1"' "$address" "${target##*:}" 2>&1); then exit; fi
    case $said in
      *refused*) echo "refused $target" ;;
      *) echo "blocked $target" ;;
    esac
  } &
done
wait
