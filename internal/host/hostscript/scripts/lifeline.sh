# Starts the lifeline, a detached shell that takes Felix's programs off the host's interfaces once they have cut it off.
# An earlier one ends when it sees the new $id.
# Needs:  session.sh
# Input:  $id
#         $client: a script that succeeds if the machine in its argument answers; $landmarks: such arguments, one a line
#         $patience $lifetime: seconds; lifeline.go explains each
# Output: "no-landmark" if none answers even now, and then nothing is started
# Files in $dir: fired tells the run that the lifeline has acted.
# shellcheck shell=sh disable=SC2154
dir=$run/lifeline
rm -rf "$dir" && mkdir -p "$dir" && decode "$client" >"$dir/client" || exit

reaches_a_landmark() {
  while read -r landmark; do
    if sh "$dir/client" "$landmark" </dev/null; then return 0; fi
  done <<LANDMARKS
$landmarks
LANDMARKS
  return 1
}

# detach_felix leaves the pods' own interfaces alone, so that no pod escapes its NetworkPolicy. From Linux 6.6 a program
# stays attached for as long as its link is pinned, and before that it is a filter of tc (calico, felix/bpf/tc/attach.go).
detach_felix() {
  for pin in /sys/fs/bpf/tcx/*_ingress /sys/fs/bpf/tcx/*_egress; do
    case ${pin##*/} in cali*) continue ;; esac
    [ ! -e "$pin" ] || { touch "$dir/fired" && rm -f "$pin"; }
  done
  find_tc || return
  for path in /sys/class/net/*; do
    case ${path##*/} in cali*) continue ;; esac
    delete_felixs_filters "${path##*/}" ingress
    delete_felixs_filters "${path##*/}" egress
  done
}

# find_tc sets $root to files with a tc that knows BPF: the host's, or else calico-node's. RHEL packs tc apart from ip, and
# BusyBox's lists no such filter. Calico's image has always kept one (calico, node/clean-up-filesystem.sh).
find_tc() {
  roots=/
  for pid in $(processes 'calico-node|calico' | sed 's/ .*//'); do
    if privileged "$pid"; then roots="$roots /proc/$pid/root"; fi
  done
  for root in $roots; do
    case $(chroot "$root" tc -V 2>&1) in *iproute2*) return ;; esac
  done
  return 1
}

# delete_felixs_filters INTERFACE DIRECTION reads lines such as "filter protocol all pref 49152 bpf chain 0 handle 0x1 cali_tc_preambl:[57]".
delete_felixs_filters() {
  chroot "$root" tc filter show dev "$1" "$2" | sed -n 's/.* pref \([0-9]*\) bpf .*handle \(0x[0-9a-f]*\) cali_tc_preambl.*/\1 \2/p' |
    while read -r priority handle; do
      touch "$dir/fired" && chroot "$root" tc filter del dev "$1" "$2" pref "$priority" handle "$handle" bpf
    done
}

read_clock() {
  read -r now _ </proc/uptime
  now=${now%.*}
}

is_current() { read -r current <"$dir/id" && [ "$current" = "$id" ]; }

# watch_network has no end once it has fired, since Felix attaches its programs again when an interface or a policy changes.
watch_network() {
  trap '' HUP
  read_clock
  reached=$now ends=$((now + lifetime))
  while sleep 1 && is_current; do
    read_clock
    if [ "$now" -ge $ends ] && [ ! -e "$dir/fired" ]; then
      rm -rf "$dir"
    elif reaches_a_landmark; then
      reached=$now
    elif [ $((now - reached)) -ge "$patience" ] && is_current; then
      detach_felix
    fi
  done
}

if ! reaches_a_landmark; then
  rm -rf "$dir"
  echo no-landmark
  exit
fi
echo "$id" >"$dir/id"
(watch_network) </dev/null >/dev/null 2>&1 9>&- &
outlive_session lifeline $!
