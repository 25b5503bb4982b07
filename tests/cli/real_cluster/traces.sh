# shellcheck shell=bash
# All that an install could leave on a host, one thing to a line.
systemctl list-unit-files --no-legend | awk '$2 != "transient" { print "unit", $1, $2 }'
pgrep -l 'sealift|kube|container|etcd|pause|coredns|httpd|busybox' | sed 's/^/process /' || true
awk '$2 !~ "^/run/(user|netns$)" { print "mount", $2 }' /proc/mounts
find /sys/fs/cgroup -type d -name 'cri-containerd-*'
# After the @ comes the number of the lab's end, which is new with each boot.
ip -br link | awk '{ sub(/@.*/, "", $1); print "link", $1 }'
# The kernel adds a link-local address's route a moment after the boot.
ip route show table all | sed '/^local fe80:/d; s/^/route /'
if command -v iptables >/dev/null; then
  { iptables-save && ip6tables-save; } | sed -n 's/^-A/rule/p; s/^\(:[^ ]*\) - .*/chain \1/p'
elif command -v nft >/dev/null; then
  nft list tables
fi
if systemctl is-active -q firewalld; then
  firewall-cmd --list-all-zones | sed 's/^/zone /'
  firewall-cmd --list-all-policies | sed 's/^/policy /'
fi
if [ -e /etc/ufw/user.rules ]; then sed 's/^/ufw /' /etc/ufw/user*.rules; fi
if [ -e /sys/fs/selinux/enforce ]; then semodule -l | sed 's/^/module /'; fi
# NetworkManager writes its own state when the host shuts down.
find /etc /opt /root /usr/local /usr/libexec /var/lib /var/tmp /home ! -type d ! -path '/var/lib/systemd/*' ! -path '/var/lib/sudo/*' \
  ! -path /var/lib/NetworkManager/NetworkManager.state ! -path /var/lib/NetworkManager/seen-bssids
ls -d /*
sed 's/^/alias /' /etc/hosts
