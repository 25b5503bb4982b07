#!/bin/sh
# Functions that start RKE2's unit, KUBELET_UNIT, which itself would wait for ever. Follows watching.sh.
data=/var/lib/rancher/rke2
entry=/etc/rancher/rke2/config.yaml.d/90-sealift.yaml

# take_entry: standard input is the token, and the server to join.
take_entry() {
  (umask 077 && mkdir -p "${entry%/*}" && cat >"$entry.new")
  mv "$entry.new" "$entry"
}

# explain WHY: the log lines that tell most.
explain() {
  {
    journalctl -q --no-pager -o cat --since="@$began" -u "$KUBELET_UNIT" |
      grep -iE 'level=(error|fatal)|waiting|failed|error' | sed 's/^time="[^"]*" //' | awk '!seen[$0]++' | tail -n 8
    tail -n 20 "$data/agent/containerd/containerd.log" 2>/dev/null | grep -E '^containerd:|level=fatal' | tail -n 1
    kubelet_log | grep '^[EF]' | tail -n 3
    for file in /var/log/pods/kube-system_*/*/[1-9]*.log; do
      if [ -e "$file" ]; then echo "${file#/var/log/pods/}: $(tail -n 1 "$file")"; fi
    done | tail -n 3
    echo "$KUBELET_UNIT $1"
  } | cut -c1-400 >&2
}

# serves: the unit is up, and so is a kubelet that the API lets in. Its being up proves neither.
serves() {
  systemctl is-active -q "$KUBELET_UNIT" &&
    find /proc/[0-9]*/exe -maxdepth 0 -lname '*/rke2/data/*/bin/kubelet' 2>/dev/null | grep -q . &&
    "$data/bin/kubectl" --kubeconfig "$data/agent/kubelet.kubeconfig" --request-timeout=5s get --raw /readyz >/dev/null 2>&1
}

# start_rke2: starts it anew, and waits until it serves.
start_rke2() {
  systemctl stop "$KUBELET_UNIT"
  systemctl reset-failed "$KUBELET_UNIT" 2>/dev/null || true
  began=$(date +%s)
  systemctl start --no-block "$KUBELET_UNIT"
  until serves; do
    log=$(journalctl -q --no-pager -o cat --since="@$began" -u "$KUBELET_UNIT")
    if [ "$(systemctl show -p NRestarts --value "$KUBELET_UNIT")" -ge 3 ]; then
      why="keeps exiting"
    elif [ "$(printf '%s\n' "$log" | grep -c 'Kubelet exited')" -ge 6 ]; then
      why="has a kubelet that keeps exiting"
    elif [ "$(printf '%s\n' "$log" | grep -c 'Node password rejected')" -ge 6 ]; then
      why="is refused: another machine joined under this name; delete its Secret NAME.node-password.rke2 in kube-system"
    elif [ "$(date +%s)" -gt $((began + 900)) ]; then
      why="is not up after 15 minutes"
    else
      sleep 1
      continue
    fi
    explain "$why"
    return 1
  done
}
