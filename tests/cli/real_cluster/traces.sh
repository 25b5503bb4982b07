# shellcheck shell=bash
# All that an install could leave on a host, one thing to a line.
systemctl list-unit-files --no-legend | awk '$2 != "transient" { print "unit", $1, $2 }'
pgrep -l 'sealift|kube|container|etcd|pause|coredns|httpd|busybox' | sed 's/^/process /' || true
awk '$2 !~ "^/run/(user|netns$)" { print "mount", $2 }' /proc/mounts
find /sys/fs/cgroup -type d -name 'cri-containerd-*'
ip -br link | awk '{ print "link", $1 }'
# The kernel adds a link-local address's route a moment after the boot.
ip route show table all | sed '/^local fe80:/d; s/^/route /'
{ iptables-save && ip6tables-save; } | sed -n 's/^-A/rule/p; s/^\(:[^ ]*\) - .*/chain \1/p'
find /etc /opt /root /usr/local /usr/libexec /var/lib /var/tmp /home ! -type d ! -path '/var/lib/systemd/*' ! -path '/var/lib/sudo/*'
ls -d /*
sed 's/^/alias /' /etc/hosts
