# The stand-by is how a node gets a proxy if it reboots in mid-handover, which ends the watchdog and empties /run.
#
# Only the kubelet is sure to run on every host after a boot. So the stand-by is a copy of the fallback in its manifest
# directory, with /dev/null mounted over it. The kubelet passes over what is not a regular file, and a reboot undoes the
# mount. A second hard link, whose name the kubelet ignores, lets us fill and empty the file under the mount.
#
# Where the fallback is a systemd unit, the stand-by is a plain file. While it is filled, the unit's mask lets it start at boot.
# Input:  none
# Output: none
# shellcheck shell=sh disable=SC2154
standby_record=$home/standby # holds the path
standby_unit=$home/standby-unit

# place_standby PATH MODE OWNER leaves it empty.
place_standby() {
  standby_link=${1%/*}/.kpmigrate-standby
  kubelet_pid=$(processes kubelet)
  make_dir "$home" && echo "$1" >"$standby_record" || return
  touch "$standby_link" && chown "$3" "$standby_link" && chmod "$2" "$standby_link" || return
  ln "$standby_link" "$1" && mount -o bind /dev/null "$1" || return
  # A kubelet in a container may not see our mounts, and would start the stand-by at once.
  [ -z "$kubelet_pid" ] || [ -c "/proc/${kubelet_pid%% *}/root$1" ]
}

place_unit_standby() {
  make_dir "$home" && echo "$standby_unit" >"$standby_record" && touch "$standby_unit"
}

# remove_standby keeps one that a reboot has brought to life. That is a manifest like any other, for the plan to judge.
remove_standby() {
  [ -e "$standby_record" ] || return 0
  read -r placed <"$standby_record"
  if [ -c "$placed" ]; then
    true >"${placed%/*}/.kpmigrate-standby"
    umount "$placed" && rm -f "$placed" || return
  fi
  [ -s "$placed" ] || rm -f "$placed"
  rm -f "${placed%/*}/.kpmigrate-standby" "$standby_unit" "$standby_record"
}
