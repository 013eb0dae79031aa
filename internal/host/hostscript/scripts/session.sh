# Keeps a background process alive after the login has ended.
# Input:  none
# Output: none
# shellcheck shell=sh

# move_to_scope SCOPE PID
move_to_scope() {
  busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
    'ssa(sv)a(sa(sv))' "$1" fail 1 PIDs au 1 "$2" 0 || return
  tries=50
  until grep -qF "$1" "/proc/$2/cgroup"; do
    tries=$((tries - 1))
    [ $tries -gt 0 ] || return
    sleep 0.1
  done
}

# outlive_session NAME PID: logind may kill all that a session leaves behind, so the process moves to a scope of its own.
outlive_session() {
  if [ -d /run/systemd/system ] && ! move_to_scope "kpmigrate-$1-$2.scope" "$2" >/dev/null 2>&1; then
    case $(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager KillUserProcesses 2>&1) in
      'b true') fail "systemd gave the $1 no scope of its own, so logind would kill it with this session" ;;
    esac
  fi
}
