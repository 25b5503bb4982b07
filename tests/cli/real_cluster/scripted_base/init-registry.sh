#!/bin/bash
# Serves the folder $2 on the port $1, under the name $3, with the certificate and the logins that are there.
set -eu
rootfs=$(realpath ..)
{
  echo "version: 0.1"
  echo "storage: {filesystem: {rootdirectory: $2}}"
  if [ -e "../certs/$3.crt" ]; then tls=", tls: {certificate: $rootfs/certs/$3.crt, key: $rootfs/certs/$3.key}"; fi
  echo "http: {addr: ':$1'${tls:-}}"
  if [ -e ../etc/registry_htpasswd ]; then echo "auth: {htpasswd: {realm: hub, path: $rootfs/etc/registry_htpasswd}}"; fi
} >/etc/hub.yml
install ../bin/docker-registry /usr/local/bin
systemd-run -q -u hub docker-registry serve /etc/hub.yml
