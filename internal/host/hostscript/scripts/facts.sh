# Everything that planning needs from a host. It changes nothing. Starting programs is nearly all that it costs, so the
# shell does by itself what it can.
# Input:  $rules, "always" or "if-at-risk"
# Output: machine-id ID, boot-id ID, hostname NAME, interpreter NAME
#         kubelet PID, k3s, node-name NAME, ca BASE64, manifest-dir PATH, manifest-dir-exists
#         manifest|addon PATH_BASE64 MODE UID:GID BASE64
#         spec ID BASE64, file SHA256  PATH, credential BASE64, armed
#         disguised TEXT
#         the lines of findunits.sh, proxies.sh, examine.sh, and netfilter's links.sh and survey.sh; then "end"
# shellcheck shell=sh disable=SC2034,SC2154

# report KEY BASE64 joins the lines that base64 printed.
# shellcheck disable=SC2048,SC2086
report() {
  printf '%s ' "$1"
  shift
  printf %s $*
  echo
}

# report_file KEY PATH
report_file() {
  if ! attributes=$(stat -Lc '%a %u:%g' "$2") || ! content=$(base64 <"$2"); then
    [ ! -e "$2" ] || fail "cannot read $2"
    return
  fi
  # shellcheck disable=SC2046
  report "$1 $(printf %s $(printf %s "$2" | base64)) $attributes" "$content"
}

# report_line KEY FILE
report_line() {
  value=''
  [ ! -r "$2" ] || read -r value <"$2"
  echo "$1 $value"
}

# find_processes sets $kubelet and $proxies, and $installers to the processes of k3s and RKE2.
find_processes() {
  kubelet='' proxies='' installers=''
  while read -r pid name; do
    case $name in
      kubelet) kubelet=$pid ;;
      kube-proxy) proxies="$proxies $pid" ;;
      rke2) installers="$installers $pid" ;;
      k3s*)
        echo k3s
        installers="$installers $pid"
        ;;
    esac
  done <<FOUND
$(processes 'kubelet|kube-proxy|k3s.*|rke2')
FOUND
}

# report_kubelet sets $manifests.
report_kubelet() {
  args='' root=''
  if [ -n "$kubelet" ] && read_args "$kubelet"; then
    echo "kubelet $kubelet"
    root=/proc/$kubelet/root
  fi
  flag hostname-override
  [ -z "$value" ] || echo "node-name $value"

  flag client-ca-file
  [ -n "$value" ] || kubelet_setting clientCAFile
  [ ! -f "$root$value" ] || report ca "$(base64 <"$root$value")"

  kubelet_config=''
  flag pod-manifest-path
  [ -n "$value" ] || kubelet_setting staticPodPath
  manifests=${value%/}
  case $manifests in '' | /*) ;; *) manifests=${kubelet_config%/*}/$manifests ;; esac
}

# The kubelet also takes a single file in place of a directory.
report_manifests() {
  [ -n "$manifests" ] || return 0
  printf 'manifest-dir %s\n' "$manifests"
  set -- "$manifests"
  if [ -d "$manifests" ]; then
    echo manifest-dir-exists
    set -- "$manifests"/*
  fi
  [ $# -gt 1 ] || [ -e "$1" ] || return 0
  while IFS= read -r file; do
    [ -z "$file" ] || report_file manifest "$file"
  done <<FILES
$(grep -lsF kube-proxy "$@")
FILES
}

report_addons() {
  for file in /etc/kubernetes/addons/kube-proxy/*.yaml /etc/kubernetes/addons/kube-proxy*.yaml; do
    [ ! -f "$file" ] || report_file addon "$file"
  done
}

report_our_files() {
  if [ -d "$run/watchdog" ] || [ -e "$home/standby" ]; then echo armed; fi
  set --
  for dir in "$home"/proxy/* "$home/credential"; do
    [ ! -d "$dir" ] || set -- "$@" "$dir"
  done
  [ $# != 0 ] || return 0
  find "$@" -type f -exec sha256sum {} + | while IFS= read -r line; do printf 'file %s\n' "$line"; done
  for dir; do
    case $dir in
      # The first release kept a certificate here. The key in the same file stays on the host.
      "$home/credential") report credential "$([ ! -f "$dir/client.pem" ] || sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$dir/client.pem" | base64)" ;;
      *) report "spec ${dir##*/}" "$([ ! -f "$dir/spec.json" ] || base64 <"$dir/spec.json")" ;;
    esac
  done
}

report_disguised() {
  disguised_proxies | while read -r pid name; do printf 'disguised %s (process %s)\n' "$name" "$pid"; done
  pages=$(read_pages http://127.0.0.1:10249/proxyMode http://127.0.0.1:10249/metrics)
  case $pages in
    no-http-client) echo no-http-client ;;
    'mode '* | *'metric kubeproxy_'*) echo 'disguised whatever answers as one on port 10249' ;;
  esac
}

# A start of kube-proxy in any mode but iptables can delete someone else's IPVS servers, so those must be known.
report_rules() {
  if [ "$rules" != always ] && { [ "$mode" = iptables ] || [ ! -e /proc/net/ip_vs ]; }; then
    glance "$mode" && return
  fi
  [ -z "$mode" ] || check_links "$mode" "$proxy_pid"
  # shellcheck disable=SC2086
  use_proxy $proxies
  survey ''
}

[ -r /proc/1/ns/net ] && [ -w /var/lib ] || fail 'not root on this host: set ansible_become: true, or pass --become'
need awk base64 cat chmod chown cut date find grep head ls mkdir mv rm rmdir sed sha256sum sleep stat tail touch tr
if find_interpreter; then echo "interpreter $interpreter"; fi
report_line machine-id /etc/machine-id
report_line boot-id /proc/sys/kernel/random/boot_id
report_line hostname /proc/sys/kernel/hostname
find_processes
report_kubelet
report_manifests
report_addons
report_our_files
report_units "$proxies" "$installers"
examine "$proxies"
[ -n "$proxies" ] || report_disguised
report_rules
echo end
