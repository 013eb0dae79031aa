package inventory

import (
	"encoding/json"
	"strconv"

	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// modeConfig turns kubespray's variables for the settings of one mode into a partial KubeProxyConfiguration.
func (r reader) modeConfig(mode string) json.RawMessage {
	type convert func(*ansible.Variable) json.RawMessage
	var (
		word   convert = func(v *ansible.Variable) json.RawMessage { return r.asJSON(v, r.AsWord(v)) }
		truth  convert = func(v *ansible.Variable) json.RawMessage { return r.asJSON(v, r.AsBool(v)) }
		list   convert = func(v *ansible.Variable) json.RawMessage { return r.asJSON(v, r.Structured(v)) }
		number convert = func(v *ansible.Variable) json.RawMessage {
			n, err := strconv.Atoi(r.AsWord(v))
			if err != nil {
				r.Fail(v, "expected a number, found %s", r.Show(v))
			}
			return json.RawMessage(strconv.Itoa(n))
		}
	)
	config := map[string]map[string]json.RawMessage{}
	for _, row := range []struct {
		variable, mode, field string
		convert
	}{
		{"kube_proxy_strict_arp", "ipvs", "strictARP", truth},
		{"kube_proxy_scheduler", "ipvs", "scheduler", word},
		{"kube_proxy_exclude_cidrs", "ipvs", "excludeCIDRs", list},
		{"kube_proxy_tcp_timeout", "ipvs", "tcpTimeout", word},
		{"kube_proxy_tcp_fin_timeout", "ipvs", "tcpFinTimeout", word},
		{"kube_proxy_udp_timeout", "ipvs", "udpTimeout", word},
		{"kube_proxy_masquerade_all", "iptables", "masqueradeAll", truth},
		{"kube_proxy_masquerade_bit", "iptables", "masqueradeBit", number},
		{"kube_proxy_masquerade_all", "nftables", "masqueradeAll", truth},
		{"kube_proxy_masquerade_bit", "nftables", "masqueradeBit", number},
	} {
		// IPVS mode reads these from the iptables section.
		if row.mode != mode && (mode != "ipvs" || row.mode != "iptables") {
			continue
		}
		if v := r.Get(row.variable); v != nil && v.Value != "" {
			if config[row.mode] == nil {
				config[row.mode] = map[string]json.RawMessage{}
			}
			config[row.mode][row.field] = row.convert(v)
		}
	}
	if len(config) == 0 || r.Err != nil {
		return nil
	}
	encoded, _ := json.Marshal(config) // its values are JSON already
	return encoded
}
