# Fetches an image ahead of the handover, with whichever client the host has.
# Input:  $image
# Output: changed
# shellcheck shell=sh disable=SC2154
if has crictl; then
  crictl inspecti -q "$image" >/dev/null 2>&1 || { crictl pull "$image" >/dev/null && echo changed; }
elif has ctr; then
  ctr -n k8s.io images ls -q | grep -qxF "$image" ||
    { ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d "$image" >/dev/null && echo changed; }
else
  fail 'the host has neither crictl nor ctr'
fi
