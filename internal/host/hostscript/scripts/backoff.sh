# Keeps the kubelet's crash back-off away from a manifest that has run before.
#
# A static pod's UID is a hash of its manifest and path. If the kubelet finds a dead container of that UID, it takes the
# start for a restart, and from the second one in ten minutes it waits 10 s, 20 s and so on up to 5 minutes (doBackOff in
# kubernetes/pkg/kubelet/kuberuntime). Its own garbage collection removes such a container only once a minute.
# Needs:  proxies.sh
# Input:  none
# Output: none
# shellcheck shell=sh disable=SC2034,SC2154

# dead_containers prints the ID of each container that is left of a static proxy which has ended. The kubelet links
# every container's log as POD_NAMESPACE_CONTAINER-ID.log to .../NAMESPACE_POD_UID/CONTAINER/N.log.
dead_containers() {
  for link in /var/log/containers/*kube-proxy*_*_*.log; do
    [ -L "$link" ] || continue
    log=$(readlink "$link")
    uid=${log%/*/*}
    uid=${uid##*_}
    case $uid in *-*) continue ;; esac # a UUID, so the pod is the API server's
    for proxy in $(proxy_pids); do
      if grep -qs "$uid" "/proc/$proxy/cgroup"; then continue 2; fi
    done
    container=${link##*-}
    container=${container%.log}
    grep -qs "$container" /proc/[0-9]*/cgroup || echo "$container"
  done
}

runtime_endpoint() (
  pid=$(processes kubelet)
  pid=${pid%% *}
  root=${pid:+/proc/$pid/root}
  read_args "$pid"
  flag container-runtime-endpoint
  [ -n "$value" ] || kubelet_setting containerRuntimeEndpoint
  value=${value:-${CONTAINER_RUNTIME_ENDPOINT:-/run/containerd/containerd.sock}}
  printf %s "${value#unix://}"
)

# remove_container SOCKET ID asks the runtime as the kubelet would. ctr is of no use: containerd's CRI plugin would go on
# listing the container. Since many hosts lack crictl, curl makes the gRPC call there. Its body is a frame header for 66
# bytes, and then field 1 with the 64 characters of the ID. Success is an empty message of 5 bytes; an error has no body.
remove_container() {
  if has crictl; then
    answer=$(crictl --runtime-endpoint "unix://$1" rm "$2" 2>&1) && return
    case $answer in *NotFound* | *'not found'*) return 0 ;; esac
  fi
  has curl || return
  answer=$(printf '\000\000\000\000\102\012\100%s' "$2" |
    curl -q -s -m 5 -o /dev/null -w '%{http_code} %{size_download}' --noproxy '*' --http2-prior-knowledge --unix-socket "$1" \
      --data-binary @- -H 'content-type: application/grpc' -H 'te: trailers' http://localhost/runtime.v1.RuntimeService/RemoveContainer)
  [ "$answer" = '200 5' ]
}

# remove_dead_containers fails if one stays. Their logs are kept.
remove_dead_containers() {
  containers=$(dead_containers)
  [ -n "$containers" ] || return 0
  socket=$(runtime_endpoint)
  for container in $containers; do
    remove_container "$socket" "$container" || return
    rm -f /var/log/containers/*"-$container.log" # as the kubelet does when it removes a container
  done
}
