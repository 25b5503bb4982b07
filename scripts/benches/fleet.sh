# shellcheck shell=bash disable=SC2154 # timed sets $seconds
# 250 hosts, each an sshd with directories and an identity of its own, on five lab hosts.

# shellcheck source=scripts/benches/lab.bash
. scripts/benches/lab.bash
"$hosts" up 5

# shellcheck disable=SC2016 # for the host's shell
start_sshds='mkdir -p /var/lib/sealift /etc/sealift
for port; do
  own=/var/many/$port
  mkdir -p $own/data $own/etc $own/run/sshd
  tr -d - </proc/sys/kernel/random/uuid >$own/machine-id
  ssh-keygen -q -t ed25519 -N "" -C "" -f $own/key
  echo "[127.0.0.1]:$port $(cat $own/key.pub)"
  systemd-run -q -p "BindPaths=$own/data:/var/lib/sealift $own/etc:/etc/sealift $own/run:/run $own/machine-id:/etc/machine-id" \
    unshare --uts sh -c "hostname h$port; exec /usr/sbin/sshd -D -o UsePAM=no -h $own/key -p $port"
done
for port; do timeout 60 sh -c "until [ -s /var/many/$port/run/sshd.pid ]; do sleep 0.1; done"; done'
pairs=()
for host in 1 2 3 4 5; do
  mapfile -t ports < <(seq $((3000 + host)) 5 3250)
  "$hosts" in $host sh -ec "$start_sshds" sh "${ports[@]}" >>"$lab/known_hosts"
  for port in "${ports[@]}"; do pairs+=("127.0.0.1:$port=10.77.0.1$host:$port"); done
done
first() { seq -s, -f '127.0.0.1:%g' 3001 $((3000 + $1)); }

# check LINK COUNT: so many hosts have the data in that release.
check() {
  local host sum
  sum=$(sha256sum <"$WORK/app/data" | cut -c 1-64)
  [ "$(for host in 1 2 3 4 5; do
    "$hosts" in $host sh -c "sha256sum /var/many/*/data/my-cluster/slots/base/$1/data 2>/dev/null || :"
  done | grep -c "$sum")" = "$2" ] || die "not all hosts have the data"
}

# version N: builds app:N, with new data.
version() { head -c 1000000 /dev/urandom >"$WORK/app/data" && build_folder "app:$1" "$WORK/app"; }

table Case 'Few hosts' '250 hosts' Target Result
mkdir "$WORK/app" && head -c 20000000 /dev/urandom >"$WORK/app/same" && version 1
delayed 0 "${pairs[@]}"
measure "${stage[@]}" app:1 --masters "$(first 1)"
one=$sent one_seconds=$seconds
"$hosts" in 1 rm -r /var/many/3001/data/my-cluster
measure "${stage[@]}" app:1 --masters "$(first 250)"
check staged 250
row 'First copy of 21 MB and sealift itself' "1: $(mb "$one") MB, $one_seconds s" "$(mb "$sent") MB, $seconds s" \
  '≤ 2× bytes' "$(ratio "$sent" "$one")× bytes: $(verdict "$sent <= 2 * $one")"

# on COUNT COMMAND...: measures sealift, as the operator of a cluster of the first COUNT hosts.
on() {
  measure "$hosts" exec env HOME="$WORK" sealift "${@:2}" --pk "$lab/key" --known-hosts "$lab/known_hosts"
}

declare -A took used
for count in 25 250; do
  printf 'kind: Cluster\nspec:\n  image: app:1\n  hosts: [{ips: [127.0.0.1:3001], roles: [master]}, {ips: [%s], roles: [node]}]\n' \
    "$(first $count | cut -d, -f2-)" >"$WORK/Clusterfile"
  for delay in 0 200; do
    exec 8>&- && sleep 0.5 && delayed $delay "${pairs[@]}"
    [ $delay != 0 ] || { on $count apply -f "$WORK/Clusterfile" && check current $count; }
    on $count status
    took[status $delay $count]=$seconds used[status $delay $count]=$cpu_seconds
    on $count apply -f "$WORK/Clusterfile" --json
    grep -q '"changed": false' "$WORK/output" || die "apply had something to do"
    took[apply $delay $count]=$seconds used[apply $delay $count]=$cpu_seconds
  done
done
for delay in 200 0; do
  for command in status apply; do
    few=${took[$command $delay 25]} many=${took[$command $delay 250]}
    row "\`$command\` with nothing to do, $delay ms round trip" "25: $few s" \
      "$many s; the operator's CPU ${used[$command $delay 250]} s" '≤ 4× time' \
      "$(ratio "$many" "$few")× time: $(verdict "$many <= 4 * $few")"
  done
done
