# shellcheck shell=bash disable=SC2154 # timed sets seconds and peak_mib
# Building beside buildah, and how a build grows with the number of files.

bud=(buildah --root "$WORK/buildah" --runroot "$WORK/buildah-run")

# median COMMAND...: calls it three times, and sets $seconds to the middle of what it set.
median() {
  local all=()
  for _ in 1 2 3; do
    "$@"
    all+=("$seconds")
  done
  seconds=$(printf '%s\n' "${all[@]}" | sort -n | sed -n 2p)
}

sealift_builds() { timed sealift build -f "$WORK/Kubefile" -t programs:v1 "$context"; }
buildah_builds() { timed "${bud[@]}" bud --layers -f "$WORK/Kubefile" -t programs:v1 "$context"; }

sealift_from_nothing() {
  rm -rf "$SEALIFT_HOME" "$WORK/sealift.tar" && sync
  sealift_builds
  local build=$seconds
  timed sealift save programs:v1 -o "$WORK/sealift.tar"
  seconds=$(calc 2 "$build + $seconds")
}

buildah_from_nothing() {
  "${bud[@]}" rmi --all >/dev/null
  rm -f "$WORK/buildah.tar" && sync
  buildah_builds
  local build=$seconds
  timed "${bud[@]}" push programs:v1 "oci-archive:$WORK/buildah.tar"
  seconds=$(calc 2 "$build + $seconds")
}

# compare TITLE LIMIT OURS THEIRS
compare() {
  median "$3"
  local ours=$seconds
  median "$4"
  row "$1" "$ours" "$seconds" "$(calc 2 "$ours / $seconds")" "$2" "$(verdict "$ours <= $2 * $seconds")"
}

if wanted programs; then
  context=$(payload 1.34.3)
  printf 'FROM scratch\nCOPY bin bin\nCOPY cni cni\n' >"$WORK/Kubefile"
  table Case "sealift, s" "buildah, s" Ratio "At most" Target
  compare "Build and save" 0.25 sealift_from_nothing buildah_from_nothing
  compare "Build again, unchanged" 0.1 sealift_builds buildah_builds
  echo
  echo "$(du -cm --apparent-size "$context"/{bin,cni} | tail -n 1 | cut -f1) MiB of programs." \
    "Archives: sealift $(($(stat -c %s "$WORK/sealift.tar") >> 20)) MiB," \
    "buildah $(($(stat -c %s "$WORK/buildah.tar") >> 20)) MiB."
  "${bud[@]}" rmi --all >/dev/null
fi

if wanted files; then
  context=$WORK/files
  printf 'FROM scratch\nCOPY . .\n' >"$WORK/Kubefile"
  first_build() { rm -rf "$SEALIFT_HOME" && sync && sealift_builds; }
  table Files "Build, s" "Peak MiB" "Again, s" "µs a file" "Linear within 1.5×"
  folders=0
  for count in 20000 60000 200000; do
    # A thousand different files of 1 kB in each folder.
    for (( ; folders < count / 1000; folders++)); do
      mkdir -p "$context/data/$folders"
      head -c 750000 /dev/urandom | base64 -w 1000 | split -l 1 -a 3 -d - "$context/data/$folders/"
    done
    median first_build
    build=$seconds peak=$peak_mib
    each=$(calc 0 "$build * 1e6 / $count")
    : "${first_each:=$each}" "${first_peak:=$peak}"
    median sealift_builds
    row "$count" "$build" "$peak" "$seconds" "$each" \
      "$(verdict "$each <= 1.5 * $first_each && $peak <= 1.5 * $first_peak * $count / 20000")"
  done
fi
