#!/bin/sh
# Makes this host's routes and rules those of the pod network, and prints its MTU.
# ROUTES has a "network address" line for each other Node; PODS and SERVICES list networks.
# Our routes carry protocol 201, which tells them from the user's.

family() { case $1 in *:*) echo -6 ;; *) echo -4 ;; esac; }

# rule TABLE CHAIN RULE...: append it, unless it is there.
rule() {
  table=$1
  shift
  "$tables" -w -t "$table" -C "$@" 2>/dev/null || "$tables" -w -t "$table" -A "$@"
}

# chain TABLE PARENT: our chain, reached from the end of a built-in one.
chain() {
  "$tables" -w -t "$1" -N "SEALIFT-$2" 2>/dev/null || true
  rule "$1" "$2" -j "SEALIFT-$2"
}

interface=$(ip -o addr show to "$NODE_IP" | sed -n '1s/^[0-9]*: \([^ ]*\).*/\1/p')
cat "/sys/class/net/$interface/mtu"

wanted=" $(printf %s "$ROUTES" | cut -d' ' -f1 | tr '\n' ' ') $SERVICES "
for version in -4 -6; do
  ip "$version" route show proto 201 2>/dev/null | while read -r network _; do
    case $wanted in *" $network "*) ;; *) ip "$version" route delete "$network" proto 201 ;; esac
  done
done
printf %s "$ROUTES" | while read -r network address; do
  ip route replace "$network" via "$address" proto 201 ||
    echo "no route to the pods of $address: the default pod network needs all hosts on one network" >&2
done

# Without some route to a Service's address, a packet never reaches kube-proxy's rules.
for network in $SERVICES; do
  if [ -z "$(ip "$(family "$network")" route show default)" ]; then
    ip route replace "$network" dev "$interface" proto 201
  fi
done

for network in $PODS; do
  tables=iptables
  if [ "$(family "$network")" = -6 ]; then tables=ip6tables; fi
  chain filter FORWARD
  rule filter SEALIFT-FORWARD -s "$network" -j ACCEPT
  rule filter SEALIFT-FORWARD -d "$network" -j ACCEPT
  # The site's network has no route back to pods.
  chain nat POSTROUTING
  rule nat SEALIFT-POSTROUTING -s "$network" ! -d "$network" -j MASQUERADE
done
