#!/bin/sh
# Runs a user's shell text or script with bash, as sealer does, or with sh where there is none.
# $1 is "text" or "file", $2 is that, and $3 a log to append to, or empty. NAME=value pairs follow.
# Any name may be one of the user's, so no variable is used, and nothing is looked up after them.
set -- "$(command -v bash || command -v sh)" "$@"
if [ -n "$4" ]; then
  # Not through a pipe, which a daemon that the script starts would hold open.
  exec >>"$4" 2>&1
  echo "# $(date -u)"
fi
export_pairs() {
  shift 4
  # shellcheck disable=SC2163 # each is an assignment
  [ $# = 0 ] || export "$@"
}
export_pairs "$@"
[ "$2" = text ] || exec "$1" "$3"
# The text may hold secrets, so it enters no argument list.
export SEALIFT_COMMAND_TEXT="$3"
# shellcheck disable=SC2016 # the inner shell expands it
exec "$1" -c 'eval "unset SEALIFT_COMMAND_TEXT; $SEALIFT_COMMAND_TEXT"'
