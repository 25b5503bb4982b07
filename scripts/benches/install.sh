# shellcheck shell=bash
# A three-host install against a plain script of rsync and kubeadm, and an apply with nothing to do.

rounds=${ROUNDS:-3}
export LAB=bench-install LAB_DIR=$WORK/lab
trap 'scripts/lab/hosts down' EXIT

payload=$(payload 1.34.3)
sealift build -q -f examples/kubernetes/Kubefile -t kubernetes:v1.34.3 --offline --build-arg SOURCE=packages "$payload" >/dev/null
cat >"$WORK/Clusterfile" <<END
kind: Cluster
spec:
  image: kubernetes:v1.34.3
  ssh: { pk: $LAB_DIR/key }
  hosts:
    - { ips: [10.77.0.11], roles: [master] }
    - { ips: [10.77.0.12, 10.77.0.13], roles: [node] }
END
apply=(sealift apply -f "$WORK/Clusterfile" --known-hosts "$LAB_DIR/known_hosts")

# measure NAME COMMAND...: runs it on the lab's network, and adds a line of "seconds MB" to the file NAME.
# shellcheck disable=SC2154 # timed sets seconds
measure() {
  local sent
  sent=$(scripts/lab/hosts sent)
  timed scripts/lab/hosts exec "${@:2}"
  echo "$seconds $(calc 2 "($(scripts/lab/hosts sent) - $sent) / 1e6")" >>"$WORK/$1"
}

# The two count as done at the same point.
all_ready() {
  local kubectl=(scripts/lab/hosts in 1 kubectl --kubeconfig /etc/kubernetes/admin.conf)
  "${kubectl[@]}" wait node/host{1,2,3} --for condition=Ready --timeout 0 >/dev/null
  "${kubectl[@]}" -n kube-system wait deployment/coredns --for condition=Available --timeout 0 >/dev/null
}

for _ in $(seq "$rounds"); do
  scripts/lab/hosts up 3
  measure plain scripts/benches/plain-install "$payload" 2 3
  all_ready
  scripts/lab/hosts down

  scripts/lab/hosts up 3
  rm -rf "$SEALIFT_HOME/clusters"
  measure install "${apply[@]}"
  all_ready
  measure again "${apply[@]}"
  scripts/lab/hosts down
done

median() { sort -n "$WORK/$1" | sed -n "$(((rounds + 1) / 2))p"; }
range() { sort -n "$WORK/$1" | cut -d' ' -f1 | sed -n '1p; $p' | paste -sd-; }

read -r plain plain_sent <<<"$(median plain)"
read -r install install_sent <<<"$(median install)"
read -r again again_sent <<<"$(median again)"
table "Three hosts" "Seconds, median of $rounds" Range "MB sent" Ratio Target
row "rsync and kubeadm" "$plain" "$(range plain)" "$plain_sent" "" ""
row "sealift apply" "$install" "$(range install)" "$install_sent" "$(calc 2 "$install / $plain") of the script" \
  "≤ 0.9: $(verdict "$install <= 0.9 * $plain")"
row "sealift apply, nothing to do" "$again" "$(range again)" "$again_sent" "$(calc 1 "100 * $again / $install")% of the install" \
  "≤ 5%: $(verdict "$again <= 0.05 * $install")"
