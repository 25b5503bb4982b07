# shellcheck shell=bash disable=SC2034 # for the suites
# What the suites that copy to lab hosts share.

export LAB=bench$$
unset LAB_DIR
lab=/var/tmp/$LAB
hosts=$REPOSITORY/scripts/lab/hosts
trap '"$hosts" down' EXIT
ssh="ssh -F /dev/null -o IdentityAgent=none -i $lab/key -o UserKnownHostsFile=$lab/known_hosts"
stage=("$hosts" exec env HOME="$WORK" sealift stage --json --pk "$lab/key" --known-hosts "$lab/known_hosts")
root=/var/lib/sealift/my-cluster

addresses() { seq -s, -f '10.77.0.%g' 11 $((10 + $1)); }
returned() { "$hosts" exec cat /proc/net/dev | awk '$1 == "br0:" { print $2 }'; }
mb() { calc "${2:-1}" "$1 / 1e6"; }
ratio() { calc 2 "$1 / $2"; }

# measure COMMAND...: as timed, and sets $sent and $back to the bytes out of and into the operator.
measure() {
  sync
  sent=$("$hosts" sent) back=$(returned)
  timed "$@"
  sent=$(($("$hosts" sent) - sent)) back=$(($(returned) - back))
}

# build_folder NAME FOLDER
build_folder() {
  printf 'FROM scratch\nCOPY . .\n' >"$WORK/Kubefile"
  sealift build -q -f "$WORK/Kubefile" -t "$1" "$2" >/dev/null
}

# delayed MILLISECONDS LISTEN=TARGET...: runs the proxy until the next call, or the end.
delayed() {
  [ -x "$WORK/delay" ] || rustc -O --edition 2024 -o "$WORK/delay" transfer/examples/delay.rs
  rm -f "$WORK/listening"
  exec 8> >("$hosts" exec "$WORK/delay" "$@" >"$WORK/listening")
  until [ -s "$WORK/listening" ]; do sleep 0.05; done
}
