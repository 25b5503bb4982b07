#!/bin/sh
# Prints this host's OS release, what sealift last installed on it, and its packages.
for file in /usr/lib/os-release /etc/os-release; do
  # shellcheck source=/dev/null
  if [ -r "$file" ]; then . "$file"; fi
done
echo "id ${ID:-linux}"
echo "version ${VERSION_ID:-}"
if [ -r "$1" ]; then echo "done $(cat "$1")"; fi
if command -v dpkg-query >/dev/null; then
  if command -v apt-get >/dev/null; then echo "manager deb"; fi
  # shellcheck disable=SC2016 # dpkg-query's own variables
  dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed /deb /p'
fi
if command -v dnf >/dev/null || command -v yum >/dev/null; then
  echo "manager rpm"
  rpm -qa --qf 'rpm %{NAME}\n'
fi
