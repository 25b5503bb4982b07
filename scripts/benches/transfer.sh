# shellcheck shell=bash disable=SC2154 # timed sets $seconds and $peak_mib
# The delta copy beside rsync, on the lab. docs/performance.md explains each case.
# Cases: first update unlimited unchanged insert small ten cut hundred memory-files memory-size

export LAB=bench$$
unset LAB_DIR
lab=/var/tmp/$LAB
hosts=$REPOSITORY/scripts/lab/hosts
trap '"$hosts" down' EXIT
"$hosts" up "$(if wanted ten; then echo 10; else echo 3; fi)"

ssh="ssh -F /dev/null -o IdentityAgent=none -i $lab/key -o UserKnownHostsFile=$lab/known_hosts"
stage=("$hosts" exec env HOME="$WORK" sealift stage --json --pk "$lab/key" --known-hosts "$lab/known_hosts")
root=/var/lib/sealift/my-cluster

addresses() { seq -s, -f '10.77.0.%g' 11 $((10 + $1)); }
returned() { "$hosts" exec cat /proc/net/dev | awk '$1 == "br0:" { print $2 }'; }
mb() { calc "${2:-1}" "$1 / 1e6"; }
ratio() { calc 2 "$1 / $2"; }

# measure COMMAND...: as timed, and sets $sent and $back to the bytes out of and into the operator.
measure() {
  sync
  sent=$("$hosts" sent) back=$(returned)
  timed "$@"
  sent=$(($("$hosts" sent) - sent)) back=$(($(returned) - back))
}

# The sum of a field of the last stage's result over its hosts.
total() { grep -o "\"$1\": [0-9]*" "$WORK/output" | awk '{ sum += $2 } END { print sum }'; }

# wipe N: hosts 1 to N lose all that was copied to them, and the store all patches.
wipe() {
  local i
  for i in $(seq "$1"); do "$hosts" in "$i" rm -rf /var/lib/sealift /var/rsync; done
  rm -rf "$SEALIFT_HOME/store/cache"
}

# rsync_to N FLAGS FOLDER [PORT]: measures rsync to hosts 1 to N at once, or through PORT to host 1.
rsync_to() {
  local targets
  targets=$(addresses "$1" | tr , '\n')
  [ -z "${4:-}" ] || targets=127.0.0.1
  # shellcheck disable=SC2086 # the flags are words
  measure "$hosts" exec xargs -P 0 -I HOST rsync $2 --delete -e "$ssh -p ${4:-22}" "$3/" root@HOST:/var/rsync <<<"$targets"
  peer_seconds=$seconds peer_sent=$sent
}

sums='find . -type f -exec sha256sum {} + | cut -c 1-64 | sort | sha256sum'

# check HOST FOLDER: the staged release has the files of FOLDER; and if that is a payload, every
# container image's blobs are there and have their digests.
check() {
  local expected found release=$root/slots/base/staged
  if [ -d "$2/oci" ]; then
    [ -e "$2.sums" ] || (cd "$2/bin" && eval "$sums" && cd ../cni && eval "$sums" && for blob in ../oci/blobs/sha256/*; do
      if [ "$(head -c 1 "$blob")" != '{' ]; then gzip -dc "$blob" | sha256sum | cut -c 1-64; fi
    done | sort) >"$2.sums"
    expected=$(cat "$2.sums")
    found=$("$hosts" in "$1" sh -ec "cd $release/bin; $sums; cd ../cni; $sums; cd ../container-images/blobs/sha256
      sha256sum * | awk '\$1 == \$2 { print \$1 }'" | grep -Fx "$expected")
  else
    expected=$(cd "$2" && eval "$sums")
    found=$("$hosts" in "$1" sh -ec "cd $release; $sums")
  fi
  [ "$found" = "$expected" ] || die "host $1 does not have the files of $2"
}

# build_folder NAME FOLDER
build_folder() {
  printf 'FROM scratch\nCOPY . .\n' >"$WORK/Kubefile"
  sealift build -q -f "$WORK/Kubefile" -t "$1" "$2" >/dev/null
}

# small_files FOLDER FOLDERS: 200 files of source-like text, about 2 kB each, in each of FOLDERS.
small_files() {
  seq -f "$1/d%g" "$2" | xargs mkdir -p
  awk -v top="$1" -v folders="$2" 'BEGIN {
    for (d = 1; d <= folders; d++) for (f = 1; f <= 200; f++) {
      file = top "/d" d "/file" f ".yaml"
      for (n = rand() * 160; n > 0; n--) printf "  setting%d: value-%x\n", rand() * 50, rand() * 1e6 >file
      close(file)
    } }'
}

# delayed MILLISECONDS LISTEN=TARGET...: runs the proxy until the next call, or the end.
delayed() {
  [ -x "$WORK/delay" ] || rustc -O --edition 2024 -o "$WORK/delay" transfer/examples/delay.rs
  rm -f "$WORK/listening"
  exec 8> >("$hosts" exec "$WORK/delay" "$@" >"$WORK/listening")
  until [ -s "$WORK/listening" ]; do sleep 0.05; done
}

# known_as PORT...: the key of host 1 is that of these ports of 127.0.0.1 as well.
known_as() {
  local port key
  key=$(sed -n 's/^10.77.0.11 //p' "$lab/known_hosts")
  for port; do echo "[127.0.0.1]:$port $key"; done >>"$lab/known_hosts"
}

old=$WORK/1.34.0 new=$WORK/1.34.3
for version in 1.34.0 1.34.3; do
  if [ $version = 1.34.3 ] && ! wanted update; then continue; fi
  mkdir "$WORK/$version"
  cp -a "$(payload $version)"/{bin,cni,oci} "$WORK/$version"
  build_payload $version k8s:$version
done

table Case Peer sealift Target Result
# against CASE PEER BYTES TIME: a row for the last measure; BYTES and TIME are the greatest ratios.
against() {
  local target="≤ $4× time" within="$seconds <= $4 * $peer_seconds"
  [ "$3" = - ] || target="≤ $3× bytes, $target" within="$within && $sent <= $3 * $peer_sent"
  row "$1" "\`rsync $2\`: $(mb "$peer_sent") MB, $peer_seconds s" "$(mb "$sent") MB, $seconds s; $(mb "$back" 2) MB back" \
    "$target" "$(ratio "$sent" "$peer_sent")× bytes, $(ratio "$seconds" "$peer_seconds")× time: $(verdict "$within")"
}
warm() { row '… a second host, patches made' '' "$(mb "$sent") MB, $seconds s; $(mb "$back" 2) MB back" '' ''; }

if wanted first; then
  wipe 2 && "$hosts" rate 100mbit
  rsync_to 1 -az "$old"
  measure "${stage[@]}" k8s:1.34.0 --masters 10.77.0.11
  check 1 "$old"
  against 'First copy, 100 Mbit/s' -az 0.8 0.8
  measure "${stage[@]}" k8s:1.34.0 --masters 10.77.0.12
  check 2 "$old"
  warm
fi

if wanted update; then
  wipe 2 && "$hosts" rate off
  rsync_to 1 -a "$old"
  measure "${stage[@]}" k8s:1.34.0 --masters "$(addresses 2)"
  wipe 0 && "$hosts" rate 100mbit
  rsync_to 1 -azc "$new"
  measure "${stage[@]}" k8s:1.34.3 --masters 10.77.0.11
  check 1 "$new"
  against '1.34.0 to 1.34.3, 100 Mbit/s' -azc 0.7 1
  measure "${stage[@]}" k8s:1.34.3 --masters 10.77.0.12
  check 2 "$new"
  warm
fi

"$hosts" rate off
if wanted unlimited; then
  for count in 1 3; do
    wipe 3
    rsync_to $count '-a --fsync' "$old"
    wipe 3
    measure "${stage[@]}" k8s:1.34.0 --masters "$(addresses $count)"
    check $count "$old"
    against "First copy, unlimited link, $count host(s)" '-a --fsync' - 1
  done
fi

if wanted unchanged; then
  for _ in 1 2; do rsync_to 1 -a "$old"; done
  for _ in 1 2; do measure "${stage[@]}" k8s:1.34.0 --masters 10.77.0.11; done
  row 'Nothing changed' "\`rsync -a\`: $((peer_sent / 1000)) kB, $peer_seconds s" "$((sent / 1000)) kB, $seconds s; $((back / 1000)) kB back" \
    '≤ 1× time, ≤ 100 kB' "$(ratio "$seconds" "$peer_seconds")× time: $(verdict "$seconds <= $peer_seconds && $sent <= 1e5")"
fi

if wanted insert; then
  wipe 1 && mkdir "$WORK/random"
  head -c 1G /dev/urandom >"$WORK/random/old" && build_folder random:1 "$WORK/random"
  { head -c 500000000 "$WORK/random/old" && head -c 1K /dev/urandom && tail -c +500000001 "$WORK/random/old"; } >"$WORK/random/new"
  rm "$WORK/random/old" && build_folder random:2 "$WORK/random"
  measure "${stage[@]}" random:1 --masters 10.77.0.11 && wipe 0
  measure "${stage[@]}" random:2 --masters 10.77.0.11
  check 1 "$WORK/random"
  row '1 KiB inserted into 1 GiB, renamed' '' "$(mb "$sent" 2) MB, $seconds s; $(mb "$back" 2) MB back" '≤ 1 MB' "$(verdict "$sent <= 1e6")"
  rm -r "$WORK/random"
fi

if wanted small; then
  wipe 3 && small_files "$WORK/small" 100 && build_folder small:1 "$WORK/small"
  delayed 50 127.0.0.1:2222=10.77.0.11:22 && known_as 2222
  rsync_to 1 -az "$WORK/small" 2222
  measure "${stage[@]}" small:1 --masters 127.0.0.1:2222
  check 1 "$WORK/small"
  against '20,000 small files, 50 ms round trip' -az - 1
  "$hosts" in 1 rm -r $root/slots $root/releases
  measure "${stage[@]}" small:1 --masters 127.0.0.1:2222
  check 1 "$WORK/small"
  against '… sealift on the host already' -az - 1
fi

if wanted ten; then
  wipe 10 && "$hosts" rate 100mbit
  measure "${stage[@]}" k8s:1.34.0 --masters 10.77.0.11
  one=$((sent - $(total programBytes))) one_seconds=$seconds
  wipe 10
  measure "${stage[@]}" k8s:1.34.0 --masters "$(addresses 10)"
  program=$(total programBytes)
  for i in $(seq 10); do check "$i" "$old"; done
  row 'First copy to 10 hosts, 100 Mbit/s' "one host: $(mb $one) MB, $one_seconds s" \
    "$(mb $((sent - program))) MB and $(mb "$program") MB of program, $seconds s; $(mb "$back" 2) MB back" \
    '≤ 1.3× bytes' "$(ratio $((sent - program)) $one)× bytes: $(verdict "$sent - $program <= 1.3 * $one")"
  wipe 10
fi

if wanted cut; then
  wipe 1 && "$hosts" rate 100mbit
  measure "${stage[@]}" k8s:1.34.0 --masters 10.77.0.11
  whole=$sent && wipe 1
  until=$(($("$hosts" sent) + whole * 9 / 10))
  "${stage[@]}" k8s:1.34.0 --masters 10.77.0.11 &>/dev/null &
  while kill -0 $! && [ "$("$hosts" sent)" -lt $until ]; do sleep 0.01; done
  # The host hears nothing more of this connection, as when a cable is pulled.
  "$hosts" exec ip link set host1 down
  kill -KILL $! && { wait $! || :; } 2>/dev/null
  "$hosts" exec ss -K dst 10.77.0.11 &>/dev/null || :
  "$hosts" exec ip link set host1 up
  measure "${stage[@]}" k8s:1.34.0 --masters 10.77.0.11
  check 1 "$old"
  row 'Link cut at 90%, run again' "uncut: $(mb "$whole") MB" "$(mb "$sent") MB in the second run, $seconds s" \
    '≤ 15%' "$(calc 1 "100 * $sent / $whole")%: $(verdict "$sent <= 0.15 * $whole")"
fi

"$hosts" rate off
if wanted hundred; then
  wipe 1 && mkdir "$WORK/app" && head -c 1000000 /dev/urandom >"$WORK/app/same"
  for version in 1 2 3; do head -c 1000000 /dev/urandom >"$WORK/app/data" && build_folder app:$version "$WORK/app"; done
  # Each is an sshd with a data root of its own.
  # shellcheck disable=SC2016 # for the host's shell
  "$hosts" in 1 sh -ec 'mkdir -p /var/lib/sealift; for port in $(seq 3001 3100); do
    mkdir -p /var/many/$port
    systemd-run -q -p BindPaths=/var/many/$port:/var/lib/sealift -p Type=notify /usr/sbin/sshd -D -o UsePAM=no -p $port
  done'
  mapfile -t ports < <(seq 3001 3100)
  mapfile -t pairs < <(printf '%s\n' "${ports[@]}" | sed 's/.*/127.0.0.1:&=10.77.0.11:&/')
  known_as "${ports[@]}" && delayed 0 "${pairs[@]}"
  ports_to() { seq -s, -f '127.0.0.1:%g' 3001 "$1"; }
  measure "${stage[@]}" app:1 --masters 127.0.0.1:3001
  # shellcheck disable=SC2016 # one copy of sealift's program serves all
  "$hosts" in 1 sh -ec 'cd /var/many/3001; for port in $(seq 3002 3100); do cp -al --parents my-cluster/programs ../$port; done'
  measure "${stage[@]}" app:1 --masters "$(ports_to 3100)"
  exec 8>&- && sleep 0.5 && delayed 200 "${pairs[@]}"
  measure "${stage[@]}" app:2 --masters "$(ports_to 3010)"
  ten_seconds=$seconds
  measure "${stage[@]}" app:3 --masters "$(ports_to 3100)"
  [ "$("$hosts" in 1 sh -c 'sha256sum /var/many/*/my-cluster/slots/base/staged/data' | grep -c "$(sha256sum <"$WORK/app/data" | cut -c 1-64)")" = 100 ] ||
    die "not all hosts have the change"
  row '100 hosts, 200 ms round trip, 1 MB changed' "10 hosts: $ten_seconds s" "$(mb "$sent") MB, $seconds s; $(mb "$back" 2) MB back" \
    '≤ 3× time' "$(ratio "$seconds" "$ten_seconds")× time: $(verdict "$seconds <= 3 * $ten_seconds")"
  "$hosts" in 1 rm -rf /var/many
fi

# memory CASE IMAGE: a row with the highest resident memory of both ends, looked at every 50 ms.
memory() {
  local sampler operator agent
  touch "$WORK/sampling"
  while [ -e "$WORK/sampling" ]; do
    for pid in $(pgrep -f "^sealift stage .*$lab/key"); do grep -s ^Rss "/proc/$pid/status" | sed 's/^/operator /'; done
    for pid in $(pgrep -x sealift --ns "$(pgrep -P "$(cat "$lab/1/pid")")" --nslist pid); do
      grep -s ^Rss "/proc/$pid/status" | sed 's/^/agent /'
    done
    sleep 0.05
  done >"$WORK/samples" || : &
  sampler=$!
  measure "${stage[@]}" "$2" --masters 10.77.0.11
  rm "$WORK/sampling" && wait $sampler
  peak() { awk -v key="$1 $2:" '$1 " " $2 == key && $3 > most { most = $3 } END { if (!most) exit 1; printf "%d", most / 1024 }' "$WORK/samples"; }
  operator=$(peak operator RssAnon) agent=$(peak agent RssAnon)
  row "Memory, $1" '' "operator $operator MiB + $(peak operator RssFile) mapped; host $agent MiB + $(peak agent RssFile) mapped; $seconds s" \
    '≤ 512 and ≤ 256 MiB' "$(verdict "$operator <= 512 && $agent <= 256")"
}

"$hosts" rate 100mbit
if wanted memory-files; then
  wipe 3 && small_files "$WORK/many" 1000 && build_folder many:1 "$WORK/many"
  memory '200,000 files' many:1
  echo more >>"$WORK/many/d1/file1.yaml" && build_folder many:2 "$WORK/many"
  memory '200,000 files, one changed' many:2 && check 1 "$WORK/many"
  rm -r "$WORK/many"
fi

if wanted memory-size; then
  wipe 3 && mkdir "$WORK/large"
  head -c 10G <(seq 1000000000000) >"$WORK/large/numbers" && build_folder large:1 "$WORK/large"
  expected=$(cd "$WORK/large" && eval "$sums") && rm -r "$WORK/large"
  memory 'a 10 GiB image' large:1
  [ "$("$hosts" in 1 sh -ec "cd $root/slots/base/staged; $sums")" = "$expected" ] || die "the large file differs"
fi
