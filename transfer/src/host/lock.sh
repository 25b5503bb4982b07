# shellcheck shell=sh
# Holds a lock on the file $1 until it is stopped.
mkdir -p "$(dirname "$1")"
umask 077
exec 9>>"$1"
status=0
flock -n 9 || status=$?
if [ "$status" = 1 ]; then
  # A command that has just ended may take a moment to let go.
  sleep 0.3
  flock -n 9 || { echo held; exit; }
elif [ "$status" != 0 ]; then
  exit "$status"
fi
echo locked
while [ -n "$(timeout 120 dd bs=512 count=1 2>/dev/null 9>&-)" ]; do :; done
