#!/bin/bash
# Process 1 of an OpenSSH host, in new mount, network, PID and UTS namespaces. It lays out a kubeadm worker with
# stand-ins for the kubelet and kube-proxy, prints a line, and lives until its input ends.
# shellcheck disable=SC2154 # the variables come from the environment
set -euo pipefail
[ $$ = 1 ]
exec 3<"$rules" # before /tmp is hidden

mount_files() {
  local dir
  mount -t proc proc /proc
  for dir in /run /tmp /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $dir; done
  chmod 1777 /tmp
  mkdir -p /run/{etc,work,sshd,bin,metrics,home} /var/lib/{kubelet,kube-proxy}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc
  rm -rf /etc/{kubernetes,machine-id,hosts,sudoers.d}
  mkdir -p /etc/kubernetes/{manifests,pki} /etc/sudoers.d
  (umask 077 && echo "$host_key" >/etc/ssh/host_key)
  echo "$name" >/proc/sys/kernel/hostname
  echo "127.0.0.1 localhost $name" >/etc/hosts
  echo "$machine_id" >/etc/machine-id
  echo "$boot_id" >/run/boot_id
  mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
}

# PAM and the rest of sudoers stay as the distribution has them.
add_user() {
  sed -i "/^$user:/d" /etc/{passwd,group,shadow}
  echo "$user:x:61000:61000::/run/home:/bin/bash" >>/etc/passwd
  echo "$user:x:61000:" >>/etc/group
  echo "$user:*:19000::::::" >>/etc/shadow
  chown 61000:61000 /run/home
  echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/operator
  echo "$operator" >/etc/ssh/authorized_keys
  printf '%s\n' 'HostKey /etc/ssh/host_key' 'AuthorizedKeysFile /etc/ssh/authorized_keys' 'UsePAM yes' 'PrintMotd no' \
    'KbdInteractiveAuthentication no' 'Subsystem sftp internal-sftp' >/etc/ssh/sshd_config
}

start_kubelet() {
  printf %s "$ca" >/etc/kubernetes/pki/ca.crt
  printf '%s\n' 'authentication:' '  x509:' '    clientCAFile: /etc/kubernetes/pki/ca.crt' 'staticPodPath: /etc/kubernetes/manifests' >/var/lib/kubelet/config.yaml
  mkfifo /run/never # it waits without a child, which could start after the host's processes are counted
  printf '#!/bin/sh\nread -r _ </run/never\n' >/run/bin/kubelet
  chmod +x /run/bin/kubelet
  /run/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml &
}

start_proxy() {
  printf '%s\n' 'clientConnection:' '  kubeconfig: /var/lib/kube-proxy/kubeconfig' 'hostnameOverride: ""' 'metricsBindAddress: ""' 'mode: iptables' >/var/lib/kube-proxy/config.conf
  printf '%s\n' "server: $server" 'certificate-authority: /etc/kubernetes/pki/ca.crt' 'tokenFile: /run/token' >/var/lib/kube-proxy/kubeconfig
  printf %s "$token" >/run/token
  printf iptables >/run/metrics/proxyMode
  {
    printf 'kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family="IPv4",le="%d"} 1\n' {1..700}
    echo 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 1.7e+09'
    echo "kubernetes_build_info{git_version=\"$version\"} 1"
  } >/run/metrics/metrics
  printf %s "$settings" >/run/metrics/configz
  echo '{}' >/run/metrics/livez
  printf '%s\n' '#!/bin/sh' 'busybox httpd -p 10256 -h /run/metrics' 'busybox httpd -f -p 127.0.0.1:10249 -h /run/metrics' >/run/bin/kube-proxy
  local logs=/var/log/pods/kube-system_kube-proxy_$pod/kube-proxy
  mkdir -p "$logs"
  touch -d '1 hour ago' "$logs/0.log"
  chmod +x /run/bin/kube-proxy
  /run/bin/kube-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override="$name" &
  echo "0::/kubepods/besteffort/pod$pod/container" >/run/cgroup
  mount --bind /run/cgroup /proc/$!/cgroup
  until (: </dev/tcp/127.0.0.1/10249) 2>/dev/null; do kill -0 $! && sleep 0.05; done
}

mount_files
add_user
ip link set lo up
ip address add 10.200.0.1 dev lo # without a source, no UDP answer comes back
ip route add 10.96.0.0/12 dev lo src 10.200.0.1
ip route add local 10.128.0.0/10 dev lo
iptables-nft-restore <&3
start_kubelet
[ -z "$pod" ] || start_proxy
echo ready
read -r || :
