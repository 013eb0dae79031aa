#!/bin/bash
# Process 1 of an OpenSSH host, in new mount, network, PID and UTS namespaces. It lays out a kubeadm worker with
# stand-ins for the kubelet and kube-proxy, prints a line, and lives until its input ends.
# shellcheck disable=SC2154 # the variables come from the environment
set -euo pipefail
[ $$ = 1 ]
services=50

mount_files() {
  local key dir
  key=$(<"$host_key")
  mount -t proc proc /proc
  for dir in /run /tmp /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $dir; done
  chmod 1777 /tmp
  mkdir -p /run/{etc,work,sshd,bin,metrics,home} /var/lib/{kubelet,kube-proxy}
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work overlay /etc
  rm -rf /etc/{kubernetes,machine-id,hosts,sudoers.d}
  mkdir -p /etc/kubernetes/{manifests,pki} /etc/sudoers.d
  (umask 077 && echo "$key" >/etc/ssh/host_key)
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

# Each Service has two endpoints.
print_rules() {
  local i e service endpoint
  printf '%s\n' '*nat' ':KUBE-'{SERVICES,MARK-MASQ,POSTROUTING}' -' '-A '{PREROUTING,OUTPUT}' -j KUBE-SERVICES' \
    '-A POSTROUTING -j KUBE-POSTROUTING' '-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000' '-A KUBE-POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE'
  local letters=({A..Z})
  for ((i = 0; i < services; i++)); do
    service=KUBE-SVC-AAAAAAAAAAAAAA${letters[i / 26]}${letters[i % 26]}
    echo ":$service -"
    echo "-A KUBE-SERVICES -d 10.96.1.$i -p tcp --dport 80 -m comment --comment default/web$i -j $service"
    for e in 2 3; do
      endpoint=${service/SVC-A/SEP-$e}
      echo ":$endpoint -"
      echo "-A $service -m comment --comment default/web$i -j $endpoint"
      echo "-A $endpoint -s 10.128.$e.$i -m comment --comment default/web$i -j KUBE-MARK-MASQ"
      echo "-A $endpoint -p tcp -m comment --comment default/web$i -j DNAT --to-destination 10.128.$e.$i:8080"
    done
  done
  printf '%s\n' COMMIT '*filter' ':KUBE-SERVICES -' '-A OUTPUT -j KUBE-SERVICES' COMMIT
}

start_kubelet() {
  printf %s "$ca" >/etc/kubernetes/pki/ca.crt
  printf '%s\n' 'authentication:' '  x509:' '    clientCAFile: /etc/kubernetes/pki/ca.crt' 'staticPodPath: /etc/kubernetes/manifests' >/var/lib/kubelet/config.yaml
  printf '#!/bin/sh\nsleep infinity\n' >/run/bin/kubelet
  chmod +x /run/bin/kubelet
  /run/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml &
}

start_proxy() {
  printf '%s\n' 'hostnameOverride: ""' 'metricsBindAddress: ""' 'mode: iptables' >/var/lib/kube-proxy/config.conf
  printf iptables >/run/metrics/proxyMode
  {
    printf 'kubeproxy_sync_proxy_rules_duration_seconds_bucket{ip_family="IPv4",le="%d"} 1\n' {1..700}
    echo 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{ip_family="IPv4"} 1.7e+09'
    echo "kubernetes_build_info{git_version=\"$version\"} 1"
  } >/run/metrics/metrics
  printf '#!/bin/sh\nbusybox httpd -f -p 127.0.0.1:10249 -h /run/metrics\n' >/run/bin/kube-proxy
  chmod +x /run/bin/kube-proxy
  /run/bin/kube-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override="$name" &
  echo "0::/kubepods/besteffort/pod$boot_id/container" >/run/cgroup
  mount --bind /run/cgroup /proc/$!/cgroup
  until (: </dev/tcp/127.0.0.1/10249) 2>/dev/null; do kill -0 $! && sleep 0.05; done
}

mount_files
add_user
ip link set lo up
print_rules | iptables-nft-restore
start_kubelet
start_proxy
echo ready
read -r || :
