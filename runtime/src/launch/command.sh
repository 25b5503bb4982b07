#!/bin/sh
# Runs the shell text on standard input. It may hold secrets, so it enters no argument list.
SEALIFT_COMMAND=$(cat)
export SEALIFT_COMMAND
shell='sh'
if command -v bash >/dev/null; then shell=bash; fi
# shellcheck disable=SC2016 # The inner shell expands it.
exec "$shell" -c 'eval "unset SEALIFT_COMMAND; $SEALIFT_COMMAND"' </dev/null
