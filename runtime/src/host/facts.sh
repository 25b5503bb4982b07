#!/bin/sh
# Prints "key value" lines about this host, and changes nothing.
# $1 is the cluster's directory. The variables in capitals say what to look for.
# Every command on a cluster runs this on every host, and starting programs takes most of its time.
root=$1
state=/etc/sealift

has() { command -v "$1" >/dev/null 2>&1; }
each() { while IFS= read -r line || [ -n "$line" ]; do printf '%s %s\n' "$1" "$line"; done; }
# A state file may be empty, garbled or unreadable. The [:print:] of uutils lacks the space.
first_line() { head -n 1 "$1" 2>/dev/null | tr -cd ' -~'; }
marker() { if [ -e "$state/$2" ]; then echo "$1 $(first_line "$state/$2")"; fi; }
mode() { if [ -e "$1" ]; then stat -c "mode %a %u %n" "$1" 2>/dev/null || true; fi; }

names=$(uname -nr)
echo "hostname ${names% *}"
echo "kernel ${names##* }"
echo "time $(date +%s)"
echo "cpus $(getconf _NPROCESSORS_ONLN 2>/dev/null || grep -c ^processor /proc/cpuinfo)"
sed -n 's/^MemTotal: *\([0-9]*\).*/memory \1/p; s/^SwapTotal: *\([0-9]*\).*/swap \1/p
  s/^CapBnd:[[:space:]]*/capabilities /p' /proc/meminfo /proc/self/status

for mark in joined stopped wiping restart found; do
  if [ -e "$state/$mark" ]; then echo "is $mark"; fi
done
marker running joined
marker stocked stocked
mode "$state/record.json"
if [ -d "$root/state/undo" ]; then
  echo "is undo"
  tr -cd ' -~\n' 2>/dev/null <"$root/state/undo/targets" | each target
fi
manifest() { if [ -f "$2" ]; then echo "manifest $1 $(base64 <"$2" | tr -d '\n')"; fi; }
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  manifest "$pod" "/etc/kubernetes/manifests/$pod.yaml"
done
manifest earlier-etcd "$root/state/undo/files/etc/kubernetes/manifests/etcd.yaml"
[ -z "$FILES" ] || printf '%s\n' "$FILES" | while read -r path; do
  if [ -n "$path" ] && [ ! -e "$path" ]; then echo "nofile $path"; fi
done
for folder in "$root"/state/snapshots/*; do
  case $folder in *.new) ;; *) if [ -e "$folder/etcd.db" ]; then echo "snapshot ${folder##*/}"; fi ;; esac
done
for mark in "$state"/parts/*; do
  [ -e "$mark" ] || continue
  line=$(first_line "$mark")
  inputs=${line%% *} file=${line#* }
  mode "$file"
  sum=$(sha256sum -- "$file" 2>/dev/null) || sum=none
  activity=running
  case $file in *.service) systemctl is-active -q "${file##*/}" || activity=stopped ;; esac
  echo "part ${mark##*/} ${inputs:-none} ${sum%% *} $activity"
done
for link in "$root"/slots/*/current; do
  if [ -d "$link" ]; then
    slot=${link%/current}
    target=$(readlink "$link")
    echo "release ${slot##*/} ${target##*/}"
  fi
done
for folder in "$root"/slots/import-* "$root"/releases/import-* "$root"/incoming/import-*; do
  if [ -d "$folder" ]; then echo "import ${folder##*/}"; fi
done
for list in "$root"/state/rendered/*; do
  slot=${list##*/}
  if [ ! -f "$list" ] || [ ! -d "$root/slots/$slot/current" ]; then continue; fi
  sed -n "s|^[0-9a-f]\{64\}  \./|rendered-path $slot |p" "$list"
  sed -n 's|^[0-9a-f]\{64\}  \./|./|p' "$list" | tr '\n' '\0' |
    (cd "$root/slots/$slot/current" && xargs -0 -r stat -c "rendered-mode $slot %a" 2>/dev/null) || true
  if [ "$(wc -l <"$list")" = 1 ] || tail -n +2 "$list" | (cd "$root/slots/$slot/current" && sha256sum -c --status 2>/dev/null); then
    echo "rendered $slot $(first_line "$list")"
  fi
done
for file in /etc/containerd/certs.d/*/*; do
  if [ -e "$file" ]; then echo "hosts-file $file"; fi
done
if [ -d "$root/rootfs" ]; then echo "is rootfs"; fi
if [ "$(readlink "$root/rootfs")" != "$BASE_RELEASE" ]; then
  for name in rootfs $RESERVED; do
    if [ -e "$root/$name" ] || [ -L "$root/$name" ]; then echo "occupied $root/$name"; fi
  done
fi
if [ -d "$root/releases" ]; then echo "is delivered"; fi
if [ -f "$state/owned" ]; then
  # shellcheck disable=SC2016 # the inner shell expands it
  while read -r path; do
    case $path in /opt/cni/bin/* | [!/]*) continue ;; esac
    if [ -f "$path" ] && [ ! -L "$path" ]; then printf '%s\0' "$path"; fi
  done <"$state/owned" | xargs -0 -r sh -c 'sha256sum "$@" | sed "s/^/file /"; stat -c "mode %a %u %n" "$@" || true' sh
fi
sed -n 's/^\(.*\) # sealift$/alias \1/p' /etc/hosts 2>/dev/null || true

for folder in $FOLDERS; do
  existing=$folder
  while [ ! -e "$existing" ]; do existing=$(dirname "$existing"); done
  df -Pk "$existing" | {
    read -r _
    read -r _ size _ free _ mount
    echo "space $folder $size $free"
    if [ "$folder" = "$root" ]; then
      grep -F " $mount " /proc/mounts | each mounted
    fi
  }
done
# Of a|b, either will do.
for program in $PROGRAMS; do has "${program%|*}" || has "${program#*|}" || echo "missing $program"; done
for path in $LEFTOVERS; do
  if [ -e "$path" ]; then echo "leftover $path"; fi
done

if has ip; then
  { ip -o addr show scope global || true; ip -4 route show default || true; ip -6 route show default; } 2>/dev/null |
    sed -n 's/^[0-9]*: \([^ ]*\) *inet6\{0,1\} \([^ ]*\).*/address \1 \2/p; s/.* dev \([^ ]*\).*/gateway \1/p'
fi
if [ -d /run/systemd/system ]; then
  echo "is systemd"
  # One line for each unit, its properties in any order.
  # shellcheck disable=SC2086 # one word for each unit
  systemctl show -p Id -p LoadState -p ActiveState -p UnitFileState $UNITS | tr '\n' ' ' | sed 's/  /\n/g' | each unit
fi

# The rest matters only to a Node, and listing sockets is slow.
[ -n "$NODE" ] || exit 0
# 0A is the state of a listening socket.
sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) [0-9A-F:]* 0A .*/port \1/p' /proc/net/tcp /proc/net/tcp6 2>/dev/null || true
sed -n 's|.* \(/.*\.sock\)$|socket \1|p' /proc/net/unix | sort -u
sed -n 's/^nameserver[[:space:]]*/nameserver /p' /run/systemd/resolve/resolv.conf /etc/resolv.conf 2>/dev/null || true

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  echo "is cgroup2"
  tr ' ' '\n' </sys/fs/cgroup/cgroup.controllers | each controller
else
  sed -n 's/^\([a-z_]*\)[[:space:]].*1$/controller \1/p' /proc/cgroups
fi
for module in $MODULES; do
  case $module in
    overlay) if grep -qw overlay /proc/filesystems; then continue; fi ;;
    br_netfilter) if [ -d /proc/sys/net/bridge ]; then continue; fi ;;
  esac
  [ -d "/sys/module/$module" ] || modprobe -qn "$module" 2>/dev/null || echo "nomodule $module"
done
if [ "$(stat -c %a /proc/sys/net/netfilter/nf_conntrack_max 2>/dev/null)" = 444 ]; then
  echo "is foreign-conntrack"
fi
