#!/bin/sh
# With $1 = errors, prints the latest complaints of the kubelet and the services around it.
# With registered, succeeds if the running kubelet has made its Node.
journal() { journalctl -q --no-pager -o cat "$@"; }

case $1 in
  errors)
    {
      journal --since=-2min -u "$KUBELET_UNIT" -u containerd -u sealift-node
      [ ! -e "$KUBELET_LOG" ] || tail -n 100 "$KUBELET_LOG" | grep '^[EF]' | tail -n 4
    } | grep -E '^[EF]|level=(error|fatal)|warning:|[Ff]ailed' | tail -n 8 | cut -c1-400
    ;;
  registered)
    if [ -n "$KUBELET_LOG" ]; then
      tac "$KUBELET_LOG" | sed '/"Kubelet version"/q'
    else
      journal "_SYSTEMD_INVOCATION_ID=$(systemctl show -p InvocationID "$KUBELET_UNIT" | cut -d= -f2)"
    fi | grep -c 'Successfully registered node'
    ;;
esac
