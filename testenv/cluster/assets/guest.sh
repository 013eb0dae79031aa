#!/bin/bash
# Boots a node on Debian's stock kernel (IPVS, cgroup v2) under software emulation. Its root is the machine's,
# read-only, beneath a tmpfs. Usage: guest.sh NAME OCTET HIDDEN_DIR...
set -euo pipefail
name=$1 octet=$2; shift 2
kernel=$LAB_CACHE/kernel dir=$LAB_DIR/nodes/$name
rd=$dir/rd byte=$(printf %02x "$octet")

lan() { nsenter --net=/run/netns/kplab-lan "$@"; }

mkdir -p "$rd"/{bin,modules,lower,rw,new}
cp /bin/busybox "$rd/bin/"
cp -a "$dir/upper" "$rd/files"
modprobe -d "$kernel" -S "$(ls "$kernel/lib/modules")" --show-depends -a virtio_pci virtio_net 9pnet_virtio 9p overlay |
  awk '$1 == "insmod" && !seen[$2]++ {printf "%s %02d.ko\n", $2, ++n}' | while read -r from to; do cp "$from" "$rd/modules/$to"; done
cat >"$rd/init" <<INIT
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for m in /modules/*; do insmod \$m; done
share() { mkdir -p \$2; mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=\$3 \$1 \$2; }
share host /lower loose
mount -t tmpfs tmpfs /rw
mkdir /rw/work; cp -a /files /rw/upper
mount -t overlay -o lowerdir=/lower,upperdir=/rw/upper,workdir=/rw/work overlay /new
cd /new
mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t cgroup2 cgroup2 sys/fs/cgroup; mount -t devtmpfs dev dev
mkdir -p dev/pts; mount -t devpts devpts dev/pts
ln -s /proc/self/fd dev/fd; ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
# containerd's own overlays cannot sit on an overlay.
for d in run dev/shm var/lib/containerd var/lib/kubelet $*; do
  mkdir -p \$d; mount -t tmpfs -o mode=755 tmpfs \$d
  [ ! -d /files/\$d ] || cp -a /files/\$d/. \$d/
done
chmod 1777 tmp var/tmp dev/shm
share cache opt/kubernetes loose
share lab opt/lab none
mkdir -p usr/lib/modules; mount --bind opt/kubernetes/kernel/lib/modules usr/lib/modules
hostname $name
ip link set lo up; ip link set eth0 up
ip addr add 10.77.0.$octet/24 dev eth0; ip route add default via 10.77.0.1
export PATH=$PATH HOME=/root
exec /bin/switch_root /new /bin/bash -c 'mount --make-rshared /; exec bash /opt/lab/services.sh'
INIT
chmod +x "$rd/init"
(cd "$rd" && find . | busybox cpio -o -H newc 2>/dev/null) >"$dir/initrd"

# QEMU creates the tap, which goes away with it.
share=security_model=none,readonly=on,multidevs=remap
lan qemu-system-x86_64 -accel tcg -cpu Nehalem -smp 1 -m 3G -nodefaults -display none -no-reboot -daemonize \
  -serial "file:$dir/init.log" -kernel "$kernel/vmlinuz" -initrd "$dir/initrd" \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests' -device virtio-rng-pci \
  -virtfs "local,path=/,mount_tag=host,$share" -virtfs "local,path=$LAB_CACHE,mount_tag=cache,$share" \
  -virtfs "local,path=$LAB_DIR/shared,mount_tag=lab,$share" \
  -netdev "tap,id=lan,ifname=$name,script=no,downscript=no" -device "virtio-net-pci,netdev=lan,romfile=,mac=02:77:00:00:00:$byte"
lan ip link set "$name" master br0 up
