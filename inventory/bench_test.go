package inventory

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// fleet is a kubespray inventory with a bastion, a rack for every 50 hosts, and host_vars for every tenth.
func fleet(hosts int, format string) files {
	tree := files{"group_vars/k8s_cluster.yml": `
kube_network_plugin: calico
ansible_host: "{{ ip }}"
ansible_user: "{{ hostvars[groups['kube_node'][0]].admin | default('ops') }}"
kube_override_hostname: "{{ inventory_hostname }}.example.com"
kube_proxy_config: {conntrack: {min: 1000}}
`}
	var text, racks strings.Builder
	start, rackLine, hostLine, childLine, parent := "bastion\n[kube_control_plane]\nn0\n", "[rack%d]\n", "n%d ip=10.0.%d.%d\n", "rack%d\n", "[kube_node:children]\n"
	if format == "yaml" {
		start, rackLine, hostLine = "all: {hosts: bastion}\nkube_control_plane: {hosts: n0}\n", "rack%d:\n  hosts:\n", "    n%d: {ip: 10.0.%d.%d}\n"
		childLine, parent = "    rack%d:\n", "kube_node:\n  children:\n"
	}
	for i := range hosts {
		if i%50 == 0 {
			fmt.Fprintf(&text, rackLine, i/50)
			fmt.Fprintf(&racks, childLine, i/50)
		}
		if i%10 == 0 {
			tree[fmt.Sprintf("host_vars/n%d.yml", i)] = "kube_proxy_state: static"
		}
		fmt.Fprintf(&text, hostLine, i, i/256, i%256)
	}
	tree["hosts"] = start + text.String() + parent + racks.String()
	return tree
}

// BenchmarkFleet loads an inventory and resolves every host. The figures per host stay level as the fleet grows.
func BenchmarkFleet(b *testing.B) {
	for _, format := range []string{"ini", "yaml"} {
		for _, hosts := range []int{1_000, 3_000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", format, hosts), func(b *testing.B) {
				b.Chdir(fleet(hosts, format).write(b))
				before := liveHeap()
				var inv *Inventory
				for b.Loop() {
					var err error
					inv, err = Load(b.Context(), ansible.Options{Sources: []string{"hosts"}, Getenv: environment(nil)})
					require.NoError(b, err)
					names, err := inv.Select("kube_node")
					require.NoError(b, err)
					require.Len(b, names, hosts)
					for _, name := range names {
						mustHost(b, inv, name)
					}
					require.Empty(b, inv.Warnings())
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*hosts), "µs/host")
				b.ReportMetric((liveHeap()-before)/float64(hosts), "kept-B/host")
				runtime.KeepAlive(inv)
			})
		}
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
