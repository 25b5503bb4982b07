# shellcheck shell=sh
# Runs the text $1 with pipes between it and the terminal that sudo insists on. A terminal has one
# output, so each piece of standard error is sent in one write: the mark $2, base64, and a dot.
set +eu
exec 3<&0 4>&1
sealift_relay() {
  while piece=$(dd bs=32k count=1 2>/dev/null | base64) && [ -n "$piece" ]; do
    [ -z "$1" ] || printf '%s%s.' "$1" "$piece" | dd obs=64k 2>/dev/null
  done
}
exit "$({ { { cat <&3 2>/dev/null 4>&- 5>&- & } | (eval "$1") 2>&1 >&4 3<&- 4>&- 5>&-; echo $? >&5; } | sealift_relay "$2" >&4; } 5>&1)"
