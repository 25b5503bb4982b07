# shellcheck shell=bash
# Peak memory of each command, with a 2 GiB file in the image. Needs about 14 GB of disk.

export LAB=bench-memory LAB_DIR=$WORK/lab
registry=
trap '[ -z "$registry" ] || kill "$registry"; scripts/lab/hosts down' EXIT

# Prints the highest peak, in KiB, of any sealift on host 1, once its input closes.
watch_host() {
  # shellcheck disable=SC2016 # for the host's shell
  scripts/lab/hosts in 1 bash -c '
    until read -rt 0.05 || [ $? -le 128 ]; do
      grep -hsE "^(Name|VmHWM):" /proc/[0-9]*/status
    done | awk "/^Name/ { ours = /sealift/ } /^VmHWM/ && ours && \$2 > peak { peak = \$2 } END { print peak + 0 }"'
}

# peak TITLE ARGUMENT...: runs sealift on the lab's network.
# shellcheck disable=SC2154 # timed sets seconds and peak_mib
peak() {
  local on_host watcher
  exec {watcher}> >(watch_host >"$WORK/on-host")
  timed scripts/lab/hosts exec sealift "${@:2}"
  exec {watcher}>&-
  wait $!
  on_host=$(calc 0 "$(<"$WORK/on-host") / 1024")
  row "$1" "$seconds" "$peak_mib" "${on_host/#0/}" "$(verdict "$peak_mib < 256 && $on_host < 256")"
}

scripts/lab/hosts up 2
login=(--pk "$LAB_DIR/key" --known-hosts "$LAB_DIR/known_hosts")
cat >"$WORK/registry.yml" <<END
version: 0.1
http: { addr: "127.0.0.1:5000" }
storage: { filesystem: { rootdirectory: $WORK/registry } }
END
scripts/lab/hosts exec docker-registry serve "$WORK/registry.yml" &>/dev/null &
registry=$!

# Random bytes are the hard case: no buffer shrinks.
mkdir "$WORK/context"
head -c 2G /dev/urandom >"$WORK/context/big"
printf 'FROM scratch\nCOPY big .\nCMD test -s big\n' >"$WORK/context/Kubefile"
build=(build -f "$WORK/context/Kubefile" "$WORK/context" -t)

table Command Seconds "Peak MiB" "Peak MiB on a host" "Under 256 MiB"
peak validate validate "$WORK/context/Kubefile"
peak build "${build[@]}" big:v1
peak images images
peak inspect inspect --files big:v1
peak fsck fsck
peak push push --plain-http big:v1 127.0.0.1:5000/big:v1
peak rmi rmi big:v1
peak pull pull --plain-http 127.0.0.1:5000/big:v1
kill "$registry"
registry=
rm -r "$WORK/registry"
peak tag tag 127.0.0.1:5000/big:v1 big:v1
peak save save big:v1 -o "$WORK/big.tar"
rm -r "$SEALIFT_HOME"
peak load load -i "$WORK/big.tar"
rm "$WORK/big.tar"

peak stage stage big:v1 --masters 10.77.0.11 "${login[@]}"
peak run run big:v1 --masters 10.77.0.11 "${login[@]}"
peak join join --nodes 10.77.0.12 "${login[@]}"
peak "run, nothing to do" run big:v1 --masters 10.77.0.11 "${login[@]}"
peak "delete, one host" delete --nodes 10.77.0.12 --yes "${login[@]}"

echo changed | dd of="$WORK/context/big" bs=1M seek=1000 conv=notrunc status=none
peak "build, the file changed" "${build[@]}" big:v2
rm -r "$WORK/context"
peak diff diff big:v1 big:v2
peak "save --since" save big:v2 --since big:v1 -o "$WORK/update.tar"
peak "rmi --prune" rmi --prune big:v2
peak "load, an update" load -i "$WORK/update.tar"
peak "stage, the file changed" stage big:v2 --masters 10.77.0.11 "${login[@]}"
peak "delete --all" delete --all --yes "${login[@]}"
