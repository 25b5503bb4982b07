# shellcheck shell=sh
# sshd's subsystem would run as the user who logged in, so its program is started through sudo.
for folder in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec /usr/lib; do
  if [ -x "$folder/sftp-server" ]; then exec "$folder/sftp-server"; fi
done
exit 127
