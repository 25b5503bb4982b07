#!/bin/sh
# Runs an application's script $1: with bash, as sealer does, unless the host has none.
if command -v bash >/dev/null; then exec bash "$1"; fi
exec sh "$1"
