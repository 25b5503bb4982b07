#!/bin/sh
# Makes this host an edge node ("convert"), or a plain one again ("revert").
set -eu
work=/run/openyurt
drop_in=/run/systemd/system/kubelet.service.d/99-yurthub.conf
own() { kubectl --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir $work/cache --request-timeout=10s "$@"; }
hub() { kubectl --server http://127.0.0.1:10267 --cache-dir $work/cache --request-timeout=5s get --raw "$1"; }

# await WHAT COMMAND...: until it succeeds, or yurthub has given up.
await() {
  what=$1
  shift
  for _ in $(seq 90); do
    if "$@" >/dev/null 2>&1; then return; fi
    [ "$(systemctl show -p NRestarts --value yurthub)" -lt 2 ] || break
    sleep 1
  done
  journalctl -q --no-pager -o cat --since=-2min -u yurthub | grep -v '^I\|^yurthub.service\|^St[ao]' | tail -n 4 >&2
  echo "$what" >&2
  exit 1
}

# yurthub lists only the pods that the kubelet has fetched through it.
carries_kubelet() { hub /pods | grep -q "\"nodeName\":\"$NODE\""; }

case $1 in
  convert)
    mkdir -p $work "${drop_in%/*}"
    server=$(own config view -o 'jsonpath={.clusters[0].cluster.server}')
    # shellcheck disable=SC2086 # several arguments
    systemd-run -q -u yurthub --collect -p Restart=always -p RestartSec=2 -p StartLimitIntervalSec=0 \
      "${0%/*}/yurthub" --working-mode=edge --bootstrap-mode=kubeletcertificate --namespace=kube-system \
      --node-name="$NODE" --node-ip="$NODE_IP" --nodepool-name="$POOL" --server-addr="$server" \
      --root-dir=/var/lib/yurthub --disk-cache-path=/var/lib/yurthub/cache $YURTHUB_ARGS
    await "yurthub does not become ready" hub /v1/readyz

    cat >$work/kubelet.conf <<'END'
{"apiVersion": "v1", "kind": "Config", "current-context": "hub",
 "clusters": [{"name": "hub", "cluster": {"server": "http://127.0.0.1:10261"}}],
 "contexts": [{"name": "hub", "context": {"cluster": "hub"}}]}
END
    # In a file, which is read after the host's own; and not in kubeadm's, which an upgrade rewrites.
    extra=$(sed -n 's/^KUBELET_EXTRA_ARGS=//p' /etc/default/kubelet 2>/dev/null | tr -d '"')
    echo "KUBELET_EXTRA_ARGS=$extra --kubeconfig=$work/kubelet.conf --bootstrap-kubeconfig=" >$work/kubelet.env
    printf '[Service]\nEnvironmentFile=%s\n' $work/kubelet.env >$drop_in
    systemctl daemon-reload
    systemctl restart kubelet
    await "the kubelet does not go through yurthub" carries_kubelet

    # The rest is done once. After a boot, the control plane may be out of reach.
    [ ! -e /var/lib/yurthub/converted ] || exit 0
    # Both at once: with only the pool's, yurt-manager would start a conversion of its own.
    own label --overwrite node "$NODE" openyurt.io/is-edge-worker=true "apps.openyurt.io/nodepool=$POOL"
    # Containers start again with yurthub as their API server.
    ctr -n k8s.io containers ls -q 'labels."io.cri-containerd.kind"==container' |
      xargs -r -n1 ctr -n k8s.io tasks kill 2>/dev/null || true
    touch /var/lib/yurthub/converted
    ;;
  revert)
    # An edge node that shuts down comes back as one, with its cache.
    [ "$(systemctl is-system-running || true)" != stopping ] || exit 0
    if [ -e $drop_in ]; then
      rm $drop_in
      rmdir "${drop_in%/*}" 2>/dev/null || true
      systemctl daemon-reload
      systemctl try-restart --no-block kubelet
    fi
    systemctl stop yurthub 2>/dev/null || true
    if [ -e /var/lib/yurthub/converted ] && [ -e /etc/kubernetes/kubelet.conf ]; then
      own label node "$NODE" openyurt.io/is-edge-worker- apps.openyurt.io/nodepool- || true
    fi
    ip link delete hub-dummy0 2>/dev/null || true
    rm -rf $work /var/lib/yurthub
    ;;
esac
