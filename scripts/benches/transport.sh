# shellcheck shell=bash disable=SC2154 # scripts/bench sets $seconds and $peak_mib
# Moving the Kubernetes image: push and pull beside crane and skopeo, save and load beside skopeo.
# Cases: registry, bundle.

ROUNDS=5
IMAGE=kubernetes:v1.34.3

stop_registry() {
  if [ -n "${registry_pid:-}" ]; then
    kill "$registry_pid"
    wait "$registry_pid" || true
  fi
  registry_pid=
}
trap stop_registry EXIT

# An empty registry, at $registry.
fresh_registry() {
  stop_registry
  rm -rf "$WORK/registry" "$WORK/registry.log"
  printf 'version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: "127.0.0.1:0"}\n' \
    "$WORK/registry" >"$WORK/registry.yml"
  docker-registry serve "$WORK/registry.yml" &>"$WORK/registry.log" 8>&- &
  registry_pid=$!
  for _ in $(seq 100); do
    registry=$(grep -os 'listening on [0-9.:]*' "$WORK/registry.log" | cut -d' ' -f3) && return
    sleep 0.1
  done
  die "docker-registry did not start: $(cat "$WORK/registry.log")"
}

# far_registry: the registry behind 50 ms of round trip, at $far.
far_registry() {
  [ -x "$WORK/delay" ] || rustc -O --edition 2024 -o "$WORK/delay" transfer/examples/delay.rs
  far=127.0.0.2:${registry#*:}
  rm -f "$WORK/listening"
  exec 8> >("$WORK/delay" 50 "$far=$registry" >"$WORK/listening")
  until [ -s "$WORK/listening" ]; do sleep 0.05; done
}

# measure JOB TOOL COMMAND...: one round, which writes to $WORK/out if anywhere.
measure() {
  rm -rf "$WORK/out"
  sync
  timed "${@:3}"
  echo "$seconds $peak_mib" >>"$WORK/$1.$2"
}

median() { cut -d' ' -f1 "$WORK/$1" | sort -n | sed -n "$((ROUNDS / 2 + 1))p"; }
peak() { cut -d' ' -f2 "$WORK/$1" | sort -n | tail -n 1; }
cell() { if [ -f "$WORK/$1" ]; then echo "$(median "$1") s, $(peak "$1") MiB"; fi; }

# report JOB FACTOR PEER...: the target is FACTOR times the faster peer's time.
report() {
  local job=$1 ours best
  ours=$(median "$job.sealift")
  best=$(for peer in "${@:3}"; do median "$job.$peer"; done | sort -n | head -n 1)
  row "$job" "$(cell "$job.sealift")" "$(cell "$job.crane")" "$(cell "$job.skopeo")" \
    "$(calc 2 "$ours / $best")" "≤ $2" "$(verdict "$ours <= $2 * $best && $(peak "$job.sealift") < 128")"
}

build_kubernetes 1.34.3
sealift save -q "$IMAGE" -o "$WORK/full.tar" >/dev/null
mkdir "$WORK/layout"
tar xf "$WORK/full.tar" -C "$WORK/layout"
elsewhere=(env "SEALIFT_HOME=$WORK/out" sealift)

table Job sealift crane skopeo 'Ratio to the faster' Target 'Verdict, with < 128 MiB'
if wanted registry; then
  for _ in $(seq "$ROUNDS"); do
    fresh_registry
    measure push crane crane push --insecure "$WORK/layout" "$registry/k8s:v1"
    fresh_registry
    measure push skopeo skopeo copy --dest-tls-verify=false "oci:$WORK/layout" "docker://$registry/k8s:v1"
    fresh_registry
    measure push sealift sealift push --plain-http "$IMAGE" "$registry/k8s:v1"
    measure pull crane crane pull --insecure --format oci "$registry/k8s:v1" "$WORK/out"
    measure pull skopeo skopeo copy --src-tls-verify=false "docker://$registry/k8s:v1" "oci:$WORK/out:v1"
    measure pull sealift "${elsewhere[@]}" pull --plain-http "$registry/k8s:v1"

    fresh_registry && far_registry
    measure 'push at 50 ms' crane crane push --insecure "$WORK/layout" "$far/k8s:v1"
    fresh_registry && far_registry
    measure 'push at 50 ms' sealift sealift push --plain-http "$IMAGE" "$far/k8s:v1"
    measure 'pull at 50 ms' crane crane pull --insecure --format oci "$far/k8s:v1" "$WORK/out"
    measure 'pull at 50 ms' sealift "${elsewhere[@]}" pull --plain-http "$far/k8s:v1"
    exec 8>&-
  done
  stop_registry
  report push 1 crane skopeo
  report pull 1.1 crane skopeo
  report 'push at 50 ms' 1 crane
  report 'pull at 50 ms' 1 crane
fi

if wanted bundle; then
  for _ in $(seq "$ROUNDS"); do
    measure save skopeo skopeo copy "oci:$WORK/layout" "oci-archive:$WORK/out"
    measure save sealift sealift save "$IMAGE" -o "$WORK/out"
    measure load skopeo skopeo copy "oci-archive:$WORK/full.tar" "oci:$WORK/out:v1"
    measure load sealift "${elsewhere[@]}" load -i "$WORK/full.tar"
  done
  report save 1 skopeo
  report load 1 skopeo
fi
