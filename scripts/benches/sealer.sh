# shellcheck shell=bash disable=SC2154 # timed sets $seconds
# What sealer can do too, beside it. SEALER is the path of its program, version 0.9 or later.

[ -x "${SEALER:-}" ] || { echo "Skipped, as SEALER names no program." && exit; }
export LAB=bench-sealer LAB_DIR=$WORK/lab
hosts=$REPOSITORY/scripts/lab/hosts
registry=
trap '[ -z "$registry" ] || kill "$registry"; "$hosts" down' EXIT
"$hosts" up 1

# sealer keeps its files at fixed places, so it gets its own /etc and /var/lib.
mkdir -p "$WORK"/{etc,etc-work,lib,run}
# shellcheck disable=SC2016 # for the inner shell
sealer=(env "HOME=$WORK" unshare --mount sh -ec '
  mount -t overlay -o "lowerdir=/etc,upperdir=$HOME/etc,workdir=$HOME/etc-work" overlay /etc
  mount --bind "$HOME/lib" /var/lib; mount --bind "$HOME/run" /run; exec "$0" "$@"' "$SEALER")

# measure COMMAND...: as timed, on the lab's network, and sets $sent to the MB that left.
measure() {
  sync
  sent=$("$hosts" sent)
  timed "$hosts" exec "$@"
  sent=$(calc 1 "($("$hosts" sent) - $sent) / 1e6")
}

# compare CASE SEALER'S-ARGUMENTS SEALIFT'S-ARGUMENTS
# shellcheck disable=SC2086 # the arguments are words
compare() {
  measure "${sealer[@]}" $2
  local theirs=$seconds their_bytes=", $sent MB"
  measure sealift $3
  local our_bytes=", $sent MB"
  [[ $3 = stage* ]] || their_bytes='' our_bytes=''
  row "$1" "$theirs s$their_bytes" "$seconds s$our_bytes" "$(calc 2 "$seconds / $theirs")"
}

printf 'version: 0.1\nhttp: {addr: "127.0.0.1:5000"}\nstorage: {filesystem: {rootdirectory: %s}}\n' "$WORK/registry" >"$WORK/registry.yml"
"$hosts" exec docker-registry serve "$WORK/registry.yml" &>/dev/null &
registry=$!
forget() { rm -rf "${WORK:?}"/{lib,run}/* "$SEALIFT_HOME"; }

table Case sealer sealift 'Ratio of times'
programs=$WORK/programs
mkdir "$programs" && cp -a "$(payload 1.34.3)"/{bin,cni} "$programs"
printf 'FROM scratch\nCOPY bin bin\nCOPY cni cni\n' >"$programs/Kubefile"
theirs=127.0.0.1:5000/theirs:v1 ours=127.0.0.1:5000/ours:v1
for case in 'Build the programs' 'Build again, unchanged'; do
  compare "$case" "build -f $programs/Kubefile -t $theirs $programs" "build -f $programs/Kubefile -t $ours $programs"
done
compare save "save -o $WORK/theirs.tar $theirs" "save -o $WORK/ours.tar $ours"
compare push "push --skip-tls-verify $theirs" "push --plain-http $ours"
forget
compare pull "pull --skip-tls-verify $theirs" "pull --plain-http $ours"
forget
compare load "load -i $WORK/theirs.tar" "load -i $WORK/ours.tar"

# The mode loadImage is sealer's copy and nothing else. It sends the image's folder `registry`.
for version in 1.34.0 1.34.3; do
  context=$WORK/$version
  mkdir -p "$context/registry" && cp -a "$(payload $version)"/{bin,cni,oci} "$context/registry"
  printf 'FROM scratch\nCOPY registry registry\n' >"$context/Kubefile"
  timed "${sealer[@]}" build -f "$context/Kubefile" -t "k8s:$version" "$context"
  build_payload $version k8s:$version
done
sums='find . -type f -exec sha256sum {} + | sort -k 2'
copy() {
  local login="--masters 10.77.0.11 --pk $LAB_DIR/key"
  compare "$1" "run k8s:$2 --mode loadImage $login" "stage k8s:$2 $login --known-hosts $LAB_DIR/known_hosts"
  # sealer leaves the old version's blobs where they are.
  "$hosts" in 1 sh -c "cd /var/lib/sealer/data/my-cluster/rootfs/registry && $sums" >"$WORK/arrived"
  ! (cd "$WORK/$2/registry" && eval "$sums") | grep -vxFf "$WORK/arrived" || die "sealer did not deliver these"
}
copy 'First copy, unlimited link' 1.34.0
"$hosts" in 1 rm -rf /var/lib/sealer /var/lib/sealift
rm -rf "$SEALIFT_HOME/store/cache"
"$hosts" rate 100mbit
copy 'First copy, 100 Mbit/s' 1.34.0
copy 'Nothing changed' 1.34.0
copy '1.34.0 to 1.34.3, 100 Mbit/s' 1.34.3
