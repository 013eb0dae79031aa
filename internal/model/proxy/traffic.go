package proxy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

const nodePortsField = "nodePortAddresses"

// Traffic is the settings that decide which connections a proxy serves, and how.
type Traffic struct {
	Mode              string
	NodePortAddresses []string // CIDRs and keywords; empty for the mode's default
	Localhost         bool     // NodePorts answer on 127.0.0.1
	MasqueradeAll     bool
	MinSyncPeriod     time.Duration
	HealthzAddress    string
	Scheduler         string // empty for the default, and outside IPVS mode
	LiberalConntrack  bool
}

// Traffic is zero for the zero Spec.
func (s Spec) Traffic() Traffic { return s.effective().traffic() }

// TrafficIn is what Traffic would be if the mode were changed and nothing else, so that each mode's own defaults applied.
func (s Spec) TrafficIn(mode string) Traffic {
	p, err := s.process()
	if err != nil {
		return Traffic{}
	}
	p.config["mode"] = mode
	return p.effective().traffic()
}

func (v values) traffic() Traffic {
	mode := v["mode"]
	pause, _ := time.ParseDuration(v[modeField(mode, "minSyncPeriod")]) // IPVS mode has none by default
	traffic := Traffic{
		Mode:              mode,
		NodePortAddresses: v.list(nodePortsField),
		Localhost:         v.servesLocalhost(),
		MasqueradeAll:     v[modeField(mode, "masqueradeAll")] == "true",
		MinSyncPeriod:     pause,
		HealthzAddress:    v[healthzField],
		LiberalConntrack:  v["conntrack.tcpBeLiberal"] == "true",
	}
	if mode == modeIPVS {
		traffic.Scheduler = v["ipvs.scheduler"]
	}
	return traffic
}

// ExpandNodePortWord returns the ranges that an item of nodePortAddresses stands for. Those of "primary" depend on the
// node, and so are none here.
func ExpandNodePortWord(word string) []string {
	switch word {
	case "primary":
		return nil
	case "localhost":
		return []string{"127.0.0.0/8", "::1/128"}
	case "all":
		return strings.Split(everyAddress, ",")
	}
	return []string{word}
}

// servesLocalhost follows the description of nodePortAddresses in k8s.io/kube-proxy. iptables mode needs only a list that
// holds 127.0.0.1. nftables mode needs a feature gate and a list that names loopback, for which "all" does not do.
func (v values) servesLocalhost() bool {
	words := v.list(nodePortsField)
	named := slices.Contains(words, "localhost")
	covered := slices.Contains(words, "all")
	limited := slices.Contains(words, "primary") // without an IPv4 range, all of IPv4 is served
	for _, word := range words {
		prefix, err := netip.ParsePrefix(word)
		if err != nil || !prefix.Addr().Is4() {
			continue
		}
		limited = true
		named = named || prefix.Addr().IsLoopback()
		covered = covered || prefix.Contains(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	}
	switch v["mode"] {
	case modeIPTables:
		return v["iptables.localhostNodePorts"] == "true" && (named || covered || !limited)
	case modeNFTables:
		return v["featureGates.KubeProxyNFTablesLocalhostNodePorts"] == "true" && named
	}
	return false
}

// modeField is where a mode reads one of the settings that every mode has.
func modeField(mode, name string) string {
	if mode == modeIPVS && strings.HasPrefix(name, "masquerade") {
		mode = modeIPTables
	}
	return mode + "." + name
}

// Ignores reports whether a field is in the section of another mode, which this mode does not read. If this mode has
// the same setting, instead is its field.
func Ignores(mode, field string) (instead string, ignored bool) {
	section, name, _ := strings.Cut(field, ".")
	own := modeField(mode, name)
	if field == own || !slices.Contains([]string{modeIPTables, modeIPVS, modeNFTables}, section) {
		return "", false
	}
	if slices.Contains(everyModeHas(), name) {
		return own, true
	}
	return "", true
}

func everyModeHas() []string {
	return []string{"masqueradeAll", "masqueradeBit", "syncPeriod", "minSyncPeriod"}
}

// everyAddress is the nodePortAddresses that means "all" to every version. Unlike a list of today's addresses, it also
// holds a floating one that moves to the node later.
const everyAddress = "0.0.0.0/0,::/0"

// changeMode sets the mode, and the settings without which the proxy would behave differently in it.
func (p *process) changeMode(mode string) error {
	before := p.effective()
	hadList := len(before.list(nodePortsField)) > 0
	if err := p.setField("proxy-mode", mode); err != nil {
		return err
	}
	if p.file == nil {
		p.config, _ = p.flagsAsConfig() // some flags serve several modes
	}
	after := p.effective()

	kept := values{}
	for _, name := range everyModeHas() {
		if before.tuned(name) != after.tuned(name) {
			kept[modeField(mode, name)] = before.tuned(name)
		}
	}
	switch {
	case mode == modeNFTables && !hadList:
		kept[nodePortsField] = everyAddress // this mode's default is the primary address alone
	case mode != modeNFTables && before[nodePortsField] == everyAddress:
		kept[nodePortsField] = "" // the other modes need no list for that
	}
	for _, field := range slices.Sorted(maps.Keys(kept)) {
		if err := p.keep(field, kept[field]); err != nil {
			return err
		}
	}
	return nil
}

// tuned is the running mode's value of a setting that every mode has, or empty if nobody has chosen it. iptables mode's
// default counts as unchosen in IPVS mode too, since a proxy that is configured by flags gets it there.
func (v values) tuned(name string) string {
	field := modeField(v["mode"], name)
	if v[field] == configDefaults[field] || v[field] == configDefaults[modeField(modeIPTables, name)] {
		return ""
	}
	return v[field]
}

// keep sets a field from its text, or with no text unsets it. A proxy that is configured by flags stays so.
func (p *process) keep(field, text string) error {
	if p.file == nil {
		p.keepAsFlag(field, text)
		return nil
	}
	var value any
	var err error
	if text != "" {
		value, err = flagValue(configFieldType(field), text, nil)
	}
	if err != nil {
		return err
	}
	// Merging deletes a field that is null, which kube-proxy could not read as a duration.
	patch := object{}
	jsontree.Put(patch, field, value)
	p.config, err = merged(p.config, patch)
	if err != nil {
		return err
	}
	return p.saveConfig()
}

func (p *process) keepAsFlag(field, text string) {
	// nftables mode has no flags of its own. It obeys those of iptables mode, all but the masquerade bit.
	if name, isOwn := strings.CutPrefix(field, modeNFTables+"."); isOwn {
		field = modeField(modeIPTables, name)
	}
	for name, flagField := range flagFields {
		switch {
		case flagField != field:
		case text == "":
			p.remove(name)
		default:
			p.set(name, text)
		}
	}
	p.config, _ = p.flagsAsConfig()
}
