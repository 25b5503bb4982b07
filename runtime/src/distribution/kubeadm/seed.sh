#!/bin/sh
# Turns the snapshot in the folder $2 into the data of a new etcd with this host alone in it.
# "unpack" does so beside the snapshot, which shows that it is sound before anything is
# given up for it. "plant" moves that to the folder $3, and puts the authorities in place.
umask 077
case $1 in
  unpack)
    rm -rf "$2.unpacked"
    # Watchers must drop what they remember of the revisions that are lost.
    etcdutl snapshot restore "$2/etcd.db" --data-dir "$2.unpacked" --name "$NODE" \
      --initial-cluster "$NODE=$PEER" --initial-advertise-peer-urls "$PEER" \
      --initial-cluster-token "sealift-$(date +%s)" --bump-revision 1000000000 --mark-compacted >/dev/null
    grep -q ' \./ca\.key$' "$2/certificates" || { echo "the snapshot has no certificate authority" >&2 && exit 1; }
    ;;
  plant)
    mkdir -p "$3"
    mv "$2.unpacked/member" "$3/member"
    rmdir "$2.unpacked"
    # kubeadm issues the other certificates anew, for this host's name and address.
    while read -r content file; do
      case $file in
        ./ca.* | ./sa.* | ./front-proxy-ca.* | ./etcd/ca.*)
          case $file in *..*) continue ;; esac
          mkdir -p "/etc/kubernetes/pki/${file%/*}"
          echo "$content" | base64 -d >"/etc/kubernetes/pki/$file"
          ;;
      esac
    done <"$2/certificates"
    ;;
esac
