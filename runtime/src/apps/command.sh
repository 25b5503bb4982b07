#!/bin/sh
# Runs the shell text in SEALIFT_COMMAND, or else that on standard input. It may hold secrets, so
# it enters no argument list.
if [ -z "${SEALIFT_COMMAND:-}" ]; then
  SEALIFT_COMMAND=$(cat)
  exec </dev/null
fi
export SEALIFT_COMMAND
shell='sh'
if command -v bash >/dev/null; then shell=bash; fi
# shellcheck disable=SC2016 # The inner shell expands it.
exec "$shell" -c 'eval "unset SEALIFT_COMMAND; $SEALIFT_COMMAND"'
