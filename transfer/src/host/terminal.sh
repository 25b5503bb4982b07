# shellcheck shell=sh
# Runs the text $1 with pipes between it and the terminal that sudo insists on. A terminal has
# one way out, so standard error is held back, and follows the mark $2.
set +eu
exec 3<&0 4>&1
sealift_errors=$({ cat <&3 2>/dev/null 4>&- & } | (eval "$1") 2>&1 >&4 3<&- 4>&-)
sealift_status=$?
printf '%s%s' "$2" "$sealift_errors"
exit "$sealift_status"
