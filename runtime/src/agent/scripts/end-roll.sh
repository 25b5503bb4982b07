#!/bin/sh
# Notes that this host now runs the parts $2, if any are given, and drops its way back, $1.
if [ -n "$2" ]; then
  echo "$2" >/etc/sealift/joined.new
  sync -f /etc/sealift /var/lib/kubelet
  mv /etc/sealift/joined.new /etc/sealift/joined
fi
rm -rf "$1.new"
mv "$1" "$1.new"
rm -rf "$1.new"
