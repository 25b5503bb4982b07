#!/bin/sh
# One step, $1, of moving this host to another release. Follows starting.sh and undoing.sh.
# RKE2 writes all its other files anew when it starts.
other_files() { :; }

case $1 in
  begin) save_files ;;
  restart) start_rke2 ;;
  undo)
    systemctl stop "$KUBELET_UNIT"
    restore_files
    restart_parts
    start_rke2
    ;;
esac
