# shellcheck shell=bash disable=SC2154 # timed sets $seconds and $peak_mib
# The sizes of bundles beside those of sealift 0.1.0, and of one binary's patch beside bsdiff's and HDiffPatch's.
# Cases: update first inventory manifest minor kubelet others arm64. minor and arm64 need Go.

mb() { calc "${2:-1}" "$(stat -c %s "$1") / 1e6"; }

# site [IMAGE]: a store that has only that.
site() {
  rm -rf "$WORK/site"
  [ $# = 0 ] || sealift save -q "$1" | SEALIFT_HOME=$WORK/site sealift load -q >/dev/null
}

# saved PROGRAM IMAGE FLAG...: saves a bundle, and sets $size in MB and $took.
saved() {
  sync
  timed "$1" save "${@:2}" -o "$WORK/bundle.tar"
  size=$(mb "$WORK/bundle.tar" 3) took=$seconds
}

# loaded PROGRAM IMAGE: loads that bundle at the site and checks it. Sets $heap_mib: the peak without mapped files.
loaded() {
  local loading start=$EPOCHREALTIME
  SEALIFT_HOME=$WORK/site "$1" load -q -i "$WORK/bundle.tar" >/dev/null &
  loading=$!
  heap_mib=$(while grep -s ^RssAnon "/proc/$loading/status"; do sleep 0.05; done | awk '$2 > most { most = $2 } END { printf "%d", most / 1024 }')
  wait $loading
  seconds=$(calc 1 "$EPOCHREALTIME - $start")
  cmp <(SEALIFT_HOME=$WORK/site sealift save -q "$2") <(sealift save -q "$2") || die "the bundle gave another image"
  SEALIFT_HOME=$WORK/site sealift rmi --prune "$2" >/dev/null
}

# bundle_row WHAT TARGET CONDITION LOADER IMAGE FLAG...: SIZE and TIME in CONDITION are this bundle's.
bundle_row() {
  local making condition
  saved sealift "${@:5}"
  making="$took s, $peak_mib MiB" condition=${3//SIZE/$size}
  loaded "$4" "$5"
  row "$1" "$size" "$making" "$seconds s, $heap_mib MiB" "$2" "$(verdict "${condition//TIME/$took} && $heap_mib < 256")"
}

# released_row WHAT IMAGE FLAG...: sets $old_size and $old_time.
released_row() {
  saved "$(released)" "${@:2}"
  old_size=$size old_time=$took
  local making="$took s, $peak_mib MiB"
  loaded sealift "$2"
  row "$1, by 0.1.0" "$size" "$making" "$seconds s, $heap_mib MiB" '' ''
}

old=kubernetes:v1.34.0 new=kubernetes:v1.34.3
build_kubernetes 1.34.0
build_kubernetes 1.34.3
table Bundle MB 'save, with mapped files' 'load, without' Target Result

if wanted update; then
  site $old
  released_row '1.34.0 to 1.34.3' $new --since $old
  quick="SIZE <= 40 && TIME <= 1.5 * $old_time"
  bundle_row '… by default, loaded by 0.1.0' '≤ 40 MB, ≤ 1.5× time' "$quick" "$(released)" $new --since $old
  bundle_row '… fast' '≤ 40 MB, ≤ 1.5× time' "$quick" sealift $new --since $old --effort fast
  bundle_row '… normal' '≤ 40 MB, ≤ 1.5× time' "$quick" sealift $new --since $old --effort normal
  bundle_row '… max' '≤ 30 MB, < 600 s' 'SIZE <= 30 && TIME < 600' sealift $new --since $old --effort max
fi

if wanted first; then
  site
  bundle_row '1.34.3 in full' '≤ 250 MB' 'SIZE <= 250' sealift $new
  bundle_row '… fast' '' 1 sealift $new --effort fast
  bundle_row '… max' '≤ 120 MB' 'SIZE <= 120' sealift $new --effort max
fi

if wanted manifest; then
  mkdir "$WORK/app"
  printf 'FROM %s\nAPP web local://web.yaml\nLAUNCH web\n' $new >"$WORK/app/Kubefile"
  for version in 1 2; do
    printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\ndata: {v: "%s"}\n' "$version" >"$WORK/app/web.yaml"
    sealift build -q -f "$WORK/app/Kubefile" -t "shop:v$version" --offline "$WORK/app" >/dev/null
  done
  site shop:v1
  bundle_row 'One changed manifest' '≤ 0.1 MB' 'SIZE <= 0.1' sealift shop:v2 --since shop:v1
fi

if wanted inventory; then
  site $old
  SEALIFT_HOME=$WORK/site sealift images --inventory "$WORK/inventory" >/dev/null
  sealift rmi --prune $old >/dev/null
  bundle_row '1.34.0 to 1.34.3, from an inventory alone' '≤ 65 MB' 'SIZE <= 65' sealift $new --since "$WORK/inventory"
fi

if wanted minor; then
  export LAB_SUITE=modules
  for version in 1.35.4 1.36.3 1.37.3; do build_kubernetes $version; done
  for pair in 1.35.4:1.36.3 1.36.3:1.37.3; do
    old=kubernetes:v${pair%:*} new=kubernetes:v${pair#*:}
    site "$old"
    released_row "${pair/:/ to }" "$new" --since "$old"
    bundle_row '… max' '≤ 0.65×' "SIZE <= 0.65 * $old_size" sealift "$new" --since "$old" --effort max
  done
  unset LAB_SUITE
fi

# binary_row WHAT OLD NEW [ARCH]: sealift's patch is a whole bundle.
binary_row() {
  local version best hdiff=
  for version in 2 3; do
    mkdir -p "$WORK/binary" && cp "${!version}" "$WORK/binary/binary"
    printf 'FROM scratch\nCOPY binary binary\n' >"$WORK/binary/Kubefile"
    sealift build -q --platform "linux/${4:-amd64}" -t "binary:$version" "$WORK/binary" >/dev/null
  done
  timed bsdiff "$2" "$3" "$WORK/patch"
  best=$(mb "$WORK/patch" 3)
  local bsdiff="$best, $seconds s"
  if [ -n "${HDIFFZ:-}" ]; then
    timed "$HDIFFZ" -f -m-1 -c-lzma2-9-64m "$2" "$3" "$WORK/patch"
    hdiff="$(mb "$WORK/patch" 3), $seconds s"
    best=$(calc 3 "${hdiff%,*} < $best ? ${hdiff%,*} : $best")
  fi
  site binary:2
  saved sealift binary:3 --since binary:2
  local plain=$size
  saved sealift binary:3 --since binary:2 --effort max
  loaded sealift binary:3
  row "$1" "$(mb "$3")" "$bsdiff" "$hdiff" "$plain" "$size, $took s" "$(calc 2 "$size / $best"): $(verdict "$size <= 0.9 * $best")"
}

# from_conda PACKAGE=VERSION NAME: prints the path of that binary.
from_conda() {
  micromamba create -y -q -p "$WORK/$1" --no-deps -c conda-forge "$1" >/dev/null
  echo "$WORK/$1/bin/$2"
}

# for_arm64 PACKAGE@VERSION
for_arm64() {
  local top=$WORK/go-${1#*@} modules
  modules=$(go env GOMODCACHE)
  GOPATH=$top GOMODCACHE=$modules GOARCH=arm64 CGO_ENABLED=0 go install -trimpath -ldflags '-s -w' "$1" 2>"$WORK/errors" ||
    die "$(cat "$WORK/errors")"
  echo "$top"/bin/linux_arm64/*
}

table Binary MB bsdiff HDiffPatch 'sealift, version 1' 'sealift, max' 'Of the smaller peer; ≤ 0.9'
if wanted kubelet; then
  binary_row 'kubelet 1.34.0 to 1.34.3' "$(payload 1.34.0)/bin/kubelet" "$(payload 1.34.3)/bin/kubelet"
fi
# Binaries that the encoding was not tuned on.
if wanted others; then
  binary_row 'kustomize 5.7.1 to 5.8.1 (Go)' "$(from_conda kustomize=5.7.1 kustomize)" "$(from_conda kustomize=5.8.1 kustomize)"
  binary_row 'ruff 0.15.4 to 0.15.5 (Rust)' "$(from_conda ruff=0.15.4 ruff)" "$(from_conda ruff=0.15.5 ruff)"
fi
if wanted arm64; then
  crane=github.com/google/go-containerregistry/cmd/crane
  binary_row 'crane 0.20.3 to 0.20.6 (Go, arm64)' "$(for_arm64 $crane@v0.20.3)" "$(for_arm64 $crane@v0.20.6)" arm64
fi
