# shellcheck shell=sh
# Runs the text $1 with the next $2 bytes of standard input, which must arrive within $3
# seconds. After them the input carries heartbeats: when it ends or falls silent, the
# operator has gone or given up, and so the command is stopped.

sealift_family() {
  echo "$1"
  # shellcheck disable=SC2013 # the files hold words
  for child in $(cat /proc/"$1"/task/*/children); do sealift_family "$child"; done
}

sealift_stop() {
  # What a finished command left running, it meant to.
  kill -0 $$ || exit
  trap '' TERM
  # shellcheck disable=SC2046 # one word for each process
  set -- $(sealift_family $$) 0
  kill -TERM "$@"
  sleep 2
  kill -KILL "$@"
}

# The tee of uutils ends when one of its outputs closes, so what the command leaves is drained.
sealift_feed() { timeout "$2" head -c "$1" | tee /dev/fd/6 | { cat >&5 || cat >/dev/null; }; }

exec 3<&0
{
  (
    exec <&3 5>&1 >/dev/null 2>&1 3<&-
    trap '' PIPE HUP
    # Counted before the pipe closes, so that the command never takes a part for the whole.
    [ "$2" = 0 ] || [ "$(sealift_feed "$2" "$3" 6>&1 | wc -c)" -eq "$2" ] || sealift_stop
    exec 5>&-
    while [ -n "$(timeout 120 dd bs=512 count=1)" ]; do :; done
    sealift_stop
  ) &
} | (
  exec 3<&-
  eval "$1"
)
