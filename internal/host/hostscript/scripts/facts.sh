# Everything that planning needs from a host. Changes nothing.
# shellcheck shell=sh disable=SC2034,SC2154
# shellcheck disable=SC3013
[ -r /proc/1/ns/net ] && [ -w /var/lib ] || fail 'not root on this host: set ansible_become: true, or pass --become'

# Starting processes is nearly all that this script costs, so the shell itself joins base64's lines.
# shellcheck disable=SC2048,SC2086
report() { printf '%s ' "$1"; shift; printf %s $*; echo; }
report_file() { report "$1 $(printf %s "$2" | encode) $(stat -Lc '%a %u:%g' "$2")" "$(base64 <"$2")"; }

for pair in machine-id=/etc/machine-id boot-id=/proc/sys/kernel/random/boot_id hostname=/proc/sys/kernel/hostname; do
  value=''
  { read -r value <"${pair#*=}"; } 2>/dev/null
  echo "${pair%=*} $value"
done

args='' kubelet='' root='' proxies='' hyperkube='' installers='' kubelet_config=''
while read -r pid name; do
  case $name in
    '') continue ;;
    kube-proxy) proxies="$proxies $pid"; continue ;;
    hyperkube) hyperkube=yes ;;
  esac
  words=$(tr '\0' '\n' <"/proc/$pid/cmdline") 2>/dev/null
  case $name in
    k3s*) echo k3s; installers="$installers $pid" ;;
    rke2) installers="$installers $pid" ;;
    *) case $words in *kubelet*) args=$words kubelet=$pid root=/proc/$pid/root ;; esac ;;
  esac
done <<FOUND
$(processes 'kubelet|kube-proxy|hyperkube|k3s.*|rke2')
FOUND
[ -z "$kubelet" ] || echo "kubelet $kubelet"
flag hostname-override
[ -z "$value" ] || echo "node-name $value"

flag pod-manifest-path
[ -n "$value" ] || kubelet_setting staticPodPath
manifests=${value%/}
case $manifests in '' | /*) ;; *) manifests=${kubelet_config%/*}/$manifests ;; esac
flag client-ca-file
[ -n "$value" ] || kubelet_setting clientCAFile
[ ! -f "$root$value" ] || report ca "$(base64 <"$root$value")"

if [ -n "$manifests" ]; then
  printf 'manifest-dir %s\n' "$manifests"
  if [ -d "$manifests" ]; then
    echo manifest-dir-exists
    set -- "$manifests"/*
  else
    set -- "$manifests"
  fi
  if [ $# -gt 1 ] || [ -e "$1" ]; then
    grep -lsE 'kube-proxy|hyperkube' "$@" | while IFS= read -r file; do report_file manifest "$file"; done
  fi
fi
for file in /etc/kubernetes/addons/kube-proxy/*.yaml /etc/kubernetes/addons/kube-proxy*.yaml; do
  [ ! -f "$file" ] || report_file addon "$file"
done

if [ -d "$home" ]; then
  for dir in "$home"/proxy/*/; do
    [ -d "$dir" ] || continue
    dir=${dir%/}
    report "spec ${dir##*/}" "$([ ! -f "$dir/spec.json" ] || base64 <"$dir/spec.json")"
  done
  find "$home/proxy" "$home/credential" -type f -exec sha256sum {} + 2>/dev/null | sed 's/^/file /'
  # The key in the same file stays on the host.
  [ ! -d "$home/credential" ] ||
    report credential "$(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$home/credential/client.pem" 2>/dev/null | base64)"
fi
if [ -d "$run/watchdog" ] || [ -e "$home/standby" ]; then echo armed; fi
[ -z "$hyperkube" ] || proxies=$(proxy_pids)
report_service "$proxies" "$installers" 2>/dev/null
report_proxies "$proxies"
examine 2>/dev/null
if [ -z "$proxies" ]; then
  disguised_proxies | while read -r pid name; do printf 'disguised %s (process %s)\n' "$name" "$pid"; done
  [ -z "$(fetch 127.0.0.1:10249 2>/dev/null | grep -v ^kubernetes_)" ] || echo 'disguised whatever answers as one on port 10249'
fi

# The netfilter survey follows.
if [ "$rules" != always ] && { [ "$mode" = iptables ] || [ ! -e /proc/net/ip_vs ]; }; then expected_mode=$mode; fi
proxies_found=$proxies # spares it a second search
