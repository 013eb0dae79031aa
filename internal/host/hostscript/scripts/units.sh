# Switches a proxy's own systemd unit off and on. `systemctl mask` would not do: it refuses a unit in /etc, and the
# installer's next run writes over its link. A drop-in outlasts that, and makes a start succeed without starting anything.
# Input:  none
# Output: "changed", from unit_on and unit_off
# shellcheck shell=sh disable=SC2154
mask_of() { mask=/etc/systemd/system/$1.d/zz-kpmigrate.conf; }
unit_runs() { case $(systemctl is-active "$1") in inactive | failed | unknown) return 1 ;; esac; }

# The two conditions hold together only after a reboot in mid-handover; see standby.sh. The time-out bounds the stop, for
# which systemd would wait 90 s while no rule follows its endpoints.
print_mask() {
  printf '%s\n' \
    '# Written by kpmigrate. While this file is here, the unit starts only after a reboot in the middle of a handover.' \
    '[Unit]' \
    "ConditionFileNotEmpty=$home/standby-unit" \
    "ConditionPathExists=!$run/watchdog" \
    '[Service]' \
    'TimeoutStopSec=2'
}

unit_off() {
  mask_of "$1"
  [ ! -e "$mask" ] || unit_runs "$1" || return 0
  (umask 022 && make_dir "${mask%/*}") || return
  (install_file "$mask" 644 0:0 print_mask '') || return
  systemctl daemon-reload && systemctl stop "$1" && echo changed
}

unit_on() {
  mask_of "$1"
  [ -e "$mask" ] || ! unit_runs "$1" || return 0
  rm -f "$mask" || return
  rmdir "${mask%/*}" 2>/dev/null
  systemctl daemon-reload || return
  systemctl reset-failed "$1" 2>/dev/null
  systemctl start "$1" && echo changed
}

# withdraw takes back what the watchdog has started: a manifest, or a unit.
withdraw() {
  fired=$(cat "$run/watchdog/fired")
  case $fired in
    /*) rm -f "$fired" || return ;;
    *) unit_off "$fired" >/dev/null || return ;;
  esac
  rm -f "$run/watchdog/fired"
}
