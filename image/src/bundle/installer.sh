# shellcheck shell=sh
# Unpacks sealift into its home directory, and starts it on this file. The bundle is read in place.
# $id names the binaries, and $binaries has four words for each: architecture, offset, size, SHA-256.
# shellcheck disable=SC2154,SC2086 # the lines above set both, and the words are meant to be split
set -eu
fail() {
  printf 'error: %s\n  help: %s\n' "$1" "$2" >&2
  exit 1
}
case $0 in /*) self=$0 ;; *) self=$PWD/$0 ;; esac
case $(uname -sm) in
  'Linux x86_64') architecture=amd64 ;;
  'Linux aarch64') architecture=arm64 ;;
  *) architecture=$(uname -sm) ;;
esac
case " $binaries" in
  *" $architecture "*) ;;
  *) fail "$0 holds no sealift for $architecture" 'run it on one of the hosts, or give it to "sealift load"' ;;
esac
[ -n "${SEALIFT_HOME:-}${XDG_DATA_HOME:-}${HOME:-}" ] || fail 'there is no home directory' 'set SEALIFT_HOME'
directory=${SEALIFT_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/sealift}/installers/$id

is_whole() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$2  -" ]; }
unpack() (
  for tool in tail head gzip sha256sum; do
    command -v $tool >/dev/null || fail "$tool is missing" 'install it'
  done
  umask 077
  part=$directory/part.$$
  trap 'rm -f "$part"' EXIT
  while [ $# != 0 ]; do
    if ! is_whole "$directory/sealift-linux-$1" "$4"; then
      { mkdir -p "$directory" && touch "$part"; } || fail "cannot write in $directory" 'set SEALIFT_HOME to another directory'
      { tail -c "+$(($2 + 1))" "$self" | head -c "$3" | gzip -dc >"$part" && is_whole "$part" "$4"; } ||
        fail "cannot unpack sealift: $0 is damaged, or $directory is full" 'copy the file again, or make room'
      chmod 700 "$part"
      mv -f "$part" "$directory/sealift-linux-$1"
    fi
    shift 4
  done
)
unpack $binaries
[ -x "$directory/sealift-linux-$architecture" ] ||
  fail "$directory is mounted noexec" 'set SEALIFT_HOME to a directory that allows executables'
exec "$directory/sealift-linux-$architecture" --from-installer "$self" "$@"
