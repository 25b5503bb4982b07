# shellcheck shell=bash disable=SC2154 # timed sets $seconds and $peak_mib
# The delta copy beside rsync, on the lab. docs/performance.md explains each case.
# Cases: first update unlimited unchanged insert small ten cut snapshot memory-files memory-size

# shellcheck source=scripts/benches/lab.bash
. scripts/benches/lab.bash
"$hosts" up "$(if wanted ten; then echo 10; else echo 3; fi)"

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
  against 'First copy, 100 Mbit/s' -az 0.45 0.66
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
  against '1.34.0 to 1.34.3, 100 Mbit/s' -azc 0.33 0.67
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
    against "First copy, unlimited link, $count host(s)" '-a --fsync' - 0.9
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
  one=$sent one_seconds=$seconds
  wipe 10
  measure "${stage[@]}" k8s:1.34.0 --masters "$(addresses 10)"
  for i in $(seq 10); do check "$i" "$old"; done
  row 'First copy to 10 hosts, 100 Mbit/s' "one host: $(mb "$one") MB, $one_seconds s" \
    "$(mb "$sent") MB, $seconds s; $(mb "$back" 2) MB back" \
    '≤ 1.15× bytes' "$(ratio "$sent" "$one")× bytes: $(verdict "$sent <= 1.15 * $one")"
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
if wanted snapshot; then
  wipe 1 && small_files "$WORK/tree" 500
  "$hosts" in 1 mkdir -p /var/rsync/0
  for version in 1 2 3 4 5; do
    echo "$version" >>"$WORK/tree/d$version/file1.yaml" && build_folder tree:$version "$WORK/tree"
    measure "$hosts" exec rsync -aW --link-dest "../$((version - 1))" -e "$ssh" "$WORK/tree/" "root@10.77.0.11:/var/rsync/$version"
    peer_seconds=$seconds peer_sent=$sent
    measure "${stage[@]}" tree:$version --masters 10.77.0.11
    check 1 "$WORK/tree"
    [ $version -lt 4 ] || against "One changed file among 100,000, update $((version - 1))" '-aW --link-dest' - 1.5
  done
  rm -r "$WORK/tree"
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
