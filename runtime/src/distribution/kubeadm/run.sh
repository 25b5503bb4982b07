#!/bin/sh
# Runs "kubeadm $1" with the configuration on standard input, and marks the host as joined.
# Follows owning.sh and watching.sh.
state=/etc/sealift
config=$state/kubeadm.yaml
log=$state/kubeadm.log
trap 'rm -rf "$config" "$state/cache"' EXIT
(umask 077 && cat >"$config")
note_prepared

# Pulling one image now shows a broken way to the mirrors in seconds, not minutes.
tries=0
until [ -z "$PAUSE" ] || pull_image 60 "$PAUSE" 2>"$log"; do
  tries=$((tries + 1))
  if [ $tries -ge 5 ]; then
    echo "cannot pull $PAUSE from $SOURCE" >&2
    journalctl -q --no-pager -o cat -n 5 -u sealift-node -u sealift-mirror >&2
    tail -n 3 "$log" >&2
    exit 1
  fi
  sleep 1
done

if [ "$1" = init ]; then set -- init --skip-token-print; fi
if ! kubeadm "$@" --config "$config" >"$log" 2>&1; then
  {
    journalctl -q --no-pager -o cat -n 200 -u kubelet | grep '^[EF]' | tail -n 3 | cut -c1-400
    for file in /var/log/pods/kube-system_*/*/[1-9]*.log; do
      if [ -e "$file" ]; then echo "${file#/var/log/pods/}: $(tail -n 1 "$file" | cut -c1-400)"; fi
    done | tail -n 3
    grep -v -e '^\[[a-z-]*\] [A-Z]' -e '^To see the stack trace' -e '^$' "$log" | tail -n 12
  } >&2
  exit 1
fi
if [ "$1" = init ]; then
  # init has published this host's way to systemd-resolved as every Node's. Each join is to choose for itself.
  if systemctl is-active -q systemd-resolved; then kubeadm init phase upload-config kubelet --config "$config" >/dev/null; fi
  printf '%s\n' "$OBJECTS" | kubectl --kubeconfig /etc/kubernetes/admin.conf apply -f - >/dev/null
fi
sync -f /etc/kubernetes /var/lib/kubelet
echo "$PARTS" >"$state/joined.new"
sync "$state/joined.new"
mv "$state/joined.new" "$state/joined"
sync "$state"
