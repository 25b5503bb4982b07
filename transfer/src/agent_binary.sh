# shellcheck shell=sh
# In the cluster's directory $1, starts the sealift that has the digest $2, the size $3 and the version
# $5, hashing it anew if $4 is true, with the arguments that follow. If it is not there, it is asked for.
# Each line printed is a word to the operator.
directory=$1/programs/$2 digest=$2 size=$3 verify=$4 version=$5
binary=$directory/sealift
shift 5
stamp() { stat -c '%i %s %y %z' "$binary"; }
keep() { [ "$(tee "$part" | sha256sum)" = "$digest  -" ] && [ "$(wc -c <"$part")" -eq "$size" ]; }

# From another host, if the operator names one. bash is the one TCP client that all systems have.
# shellcheck disable=SC2016
borrow() {
  command -v bash >/dev/null && command -v timeout >/dev/null || return 1
  echo borrow
  read -r ip port seconds && [ -n "$ip" ] || return 1
  if { timeout 3 bash -c ': <"/dev/tcp/$0/$1"' "$ip" "$port" &&
    timeout "$seconds" bash -c 'exec head -c "$2" <"/dev/tcp/$0/$1"' "$ip" "$port" "$size" | keep; } >/dev/null 2>&1 </dev/null; then
    echo borrowed
  else
    echo failed
    return 1
  fi
}

if ! { [ "$verify" = false ] && [ -f "$directory/stamp" ] && read -r known <"$directory/stamp" && [ "$(stamp 2>/dev/null)" = "$known" ]; }; then
  mkdir -p "$directory"
  # Whoever can write to a directory on the way could swap the binary.
  unsafe=$(find "${directory%/*/*}/." "${directory%/*}/." "$directory/." -prune \( ! -user 0 -o -perm -002 -o -perm -020 \))
  [ -z "$unsafe" ] || { echo unsafe; exit; }
  if ! { [ -f "$binary" ] && [ "$(sha256sum <"$binary")" = "$digest  -" ]; }; then
    part=$(mktemp "$directory/part.XXXXXX")
    trap 'rm -f "$part"' EXIT
    [ -d "${directory%/*/*}/releases" ] || echo empty
    if ! borrow; then
      if command -v gzip >/dev/null; then unpack() { gzip -dc; }; echo send-gzip; else unpack() { cat; }; echo send; fi
      read -r sent
      head -c "$sent" | unpack | keep || { echo "the copy of sealift in $directory is incomplete or damaged" >&2; exit 1; }
    fi
    chmod 755 "$part"
    sync "$part" 2>/dev/null || sync
    mv -f "$part" "$binary"
    sync "$directory" "${directory%/*}" "${directory%/*/*}" 2>/dev/null || sync
  fi
  found=$("$binary" version --short </dev/null) || { echo unfit; exit; }
  # The two ends speak one release's protocol.
  if [ "$found" != "$version" ]; then
    echo "the sealift-linux-<arch> beside sealift $version is of version $found; install both from one archive" >&2
    exit 1
  fi
  stamp >"$directory/stamp"
fi
# This may be a subshell, whose ID is not $$.
read -r pid _ </proc/self/stat
echo "ready $pid"
exec "$binary" "$@"
