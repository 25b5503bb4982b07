#!/bin/sh
# Functions that wait for a static pod or a unit to run and stay running, going by this
# host's own runtime, since the API may be what is down. NODE is the Node's name.

# A runtime that is not sealift's has its socket noted. ctr speaks to any containerd, crictl to the rest.
socket=$(cat /etc/sealift/runtime 2>/dev/null || true)
hosts_dir=/etc/containerd/certs.d
if [ -n "$socket" ]; then
  export CONTAINERD_ADDRESS="$socket" CONTAINER_RUNTIME_ENDPOINT="unix://$socket"
  hosts_dir=/etc/sealift/certs.d
fi
is_containerd() { case $socket in '' | *containerd*) ;; *) return 1 ;; esac }

# pull_image TIME NAME. ctr 2 would also ask for the manifests of platforms that are not bundled.
pull_image() {
  # shellcheck disable=SC2046 # one word, or none
  timeout "$1" ctr -n k8s.io images pull $(ctr images pull --help | grep -om1 -- --skip-metadata) --hosts-dir "$hosts_dir" "$2" >/dev/null
}

# kubelet_log: its last lines, from the journal, or from the file KUBELET_LOG if there is one.
kubelet_log() {
  if [ -n "${KUBELET_LOG:-}" ]; then tail -n 300 "$KUBELET_LOG" 2>/dev/null || true; else journalctl -q --no-pager -o cat --since=-1min -u kubelet; fi
}

# containers POD/CONTAINER: the IDs of its containers, running or not.
containers() {
  if is_containerd; then
    ctr -n k8s.io containers ls -q \
      "labels.\"io.kubernetes.pod.name\"==\"${1%/*}-$NODE\",labels.\"io.kubernetes.container.name\"==\"${1#*/}\""
  else
    crictl ps -aq --label "io.kubernetes.pod.name=${1%/*}-$NODE" --name "^${1#*/}\$"
  fi
}

running() {
  if is_containerd; then ctr -n k8s.io tasks ls | sed -n 's/ .*RUNNING.*//p'; else crictl ps -q; fi
}

# among LIST: the lines of standard input that LIST has. beyond LIST: the others.
among() { grep -xF -- "${1:-none}" || true; }
beyond() { grep -vxF -- "${1:-none}" || true; }

# end_containers IDS: the kubelet starts them again.
end_containers() {
  for id in $(running | among "$1"); do
    if is_containerd; then ctr -n k8s.io tasks kill "$id" || true; else crictl stop "$id" || true; fi
  done
}

# await_container POD/CONTAINER OLD: until one that is not among the IDs OLD has run for a while.
await_container() {
  steady=0 last='' seen='' deadline=$(($(date +%s) + 240))
  while [ "$steady" -lt 5 ]; do
    all=$(containers "$1")
    seen=$(printf '%s\n%s\n' "$seen" "$all" | beyond "$2" | sed '/^$/d' | sort -u)
    now=$(running | among "$all")
    if [ -n "$now" ] && [ "$now" = "$last" ] && [ -z "$(echo "$now" | among "$2")" ]; then
      steady=$((steady + 1))
    else
      steady=0
    fi
    last=$now
    if [ "$(echo "$seen" | grep -c .)" -ge 3 ]; then
      why="keeps crashing"
    elif [ "$(date +%s)" -gt "$deadline" ]; then
      why="does not start"
    else
      sleep 1
      continue
    fi
    {
      log=$(find /var/log/pods/*_"${1%/*}-$NODE"_*/"${1#*/}" -name '*.log' -size +0 -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1)
      if [ -n "$seen" ] && [ -n "$log" ]; then tail -n 10 "${log#* }" | cut -d' ' -f4- | cut -c1-400; fi
      kubelet_log | grep '^E' | grep -F "${1%/*}" | tail -n 2 | cut -c1-400
      echo "the container ${1#*/} of static pod ${1%/*} $why"
    } >&2
    return 1
  done
}

# await_unit UNIT: until it has run for a while without being restarted.
await_unit() {
  steady=0 last=''
  for _ in $(seq 40); do
    now=$(systemctl show -p ActiveState -p InvocationID "$1" | sort | tr '\n' ' ')
    case $now in
      ActiveState=failed*) break ;;
      ActiveState=active*) if [ "$now" = "$last" ]; then steady=$((steady + 1)); else steady=0; fi ;;
      *) steady=0 ;;
    esac
    last=$now
    [ "$steady" -lt 4 ] || return 0
    [ "$(systemctl show -p NRestarts --value "$1")" -lt 3 ] || break
    sleep 1
  done
  {
    journalctl -q --no-pager -o cat -n 12 -u "$1" | cut -c1-400
    echo "$1 does not stay running"
  } >&2
  return 1
}

# restart_unit UNIT: and wait for it.
restart_unit() {
  systemctl reset-failed "$1" 2>/dev/null || true
  systemctl restart "$1" 2>/dev/null || true
  await_unit "$1"
}
