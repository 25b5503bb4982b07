# shellcheck shell=sh
# In the cluster's folder $1, starts the sealift that has the digest $2, the size $3 and the version
# $5, hashing it anew if $4 is true, with the arguments that follow. If it is not there, it is asked for.
# Each line printed is a word to the operator.
folder=$1/programs/$2 digest=$2 size=$3 verify=$4 version=$5
program=$folder/sealift
shift 5

stamp() { stat -c '%i %s %y %z' "$program"; }
is_right() { [ "$(sha256sum <"$1")" = "$digest  -" ]; }

if [ "$verify" = false ] && [ -f "$folder/stamp" ] && read -r known <"$folder/stamp" &&
  [ "$(stamp 2>/dev/null)" = "$known" ]; then
  echo ready
  exec "$program" "$@"
fi

mkdir -p "$folder"
# Whoever can write to a folder on the way could swap the program.
if [ -n "$(find "${folder%/*/*}/." "${folder%/*}/." "$folder/." -prune \( ! -user 0 -o -perm -002 -o -perm -020 \))" ]; then
  echo unsafe
  exit
fi
if ! { [ -f "$program" ] && is_right "$program"; }; then
  if command -v gzip >/dev/null; then
    unpack() { gzip -dc; }
    echo send-gzip
  else
    unpack() { cat; }
    echo send
  fi
  read -r sent
  part=$(mktemp "$folder/part.XXXXXX")
  trap 'rm -f "$part"' EXIT
  found=$(head -c "$sent" | unpack | tee "$part" | sha256sum)
  if [ "$found" != "$digest  -" ] || [ "$(wc -c <"$part")" -ne "$size" ]; then
    echo "the copy of sealift in $folder is incomplete or damaged" >&2
    exit 1
  fi
  chmod 755 "$part"
  sync "$part" 2>/dev/null || sync
  mv -f "$part" "$program"
fi
if ! found=$("$program" version --short </dev/null); then
  echo unfit
  exit
fi
# The two ends of a copy speak one release's protocol.
if [ "$found" != "$version" ]; then
  echo "the sealift-linux-<arch> beside sealift $version is of version $found; install both from one archive" >&2
  exit 1
fi
stamp >"$folder/stamp"
echo ready
exec "$program" "$@"
