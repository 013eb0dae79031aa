package proxy

import (
	"cmp"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

const (
	configAPIVersion = "kubeproxy.config.k8s.io/v1alpha1"
	configKind       = "KubeProxyConfiguration"
	configFileName   = "config.yaml"

	kubeconfigField = "clientConnection.kubeconfig"
	healthzField    = "healthzBindAddress"
	metricsField    = "metricsBindAddress"

	// switchedOff stands for a listener that an empty flag disabled, which a file cannot say.
	switchedOff = "off"
)

// configDefaults holds kube-proxy's defaults that are not zero, as flatten writes them.
var configDefaults = map[string]string{
	"apiVersion":                      configAPIVersion,
	"kind":                            configKind,
	"bindAddress":                     "0.0.0.0",
	"clientConnection.burst":          "10",
	"clientConnection.contentType":    "application/vnd.kubernetes.protobuf",
	"clientConnection.qps":            "5",
	"configSyncPeriod":                "15m0s",
	"conntrack.maxPerCore":            "32768",
	"conntrack.min":                   "131072",
	"conntrack.tcpCloseWaitTimeout":   "1h0m0s",
	"conntrack.tcpEstablishedTimeout": "24h0m0s",
	"detectLocalMode":                 "ClusterCIDR",
	"iptables.localhostNodePorts":     "true",
	"iptables.masqueradeBit":          "14",
	"iptables.minSyncPeriod":          "1s",
	"iptables.syncPeriod":             "30s",
	"ipvs.syncPeriod":                 "30s",
	"logging.flushFrequency":          "5s",
	"logging.format":                  "text",
	"mode":                            modeIPTables,
	"nftables.masqueradeBit":          "14",
	"nftables.minSyncPeriod":          "1s",
	"nftables.syncPeriod":             "30s",
	"oomScoreAdj":                     "-999",
}

func configType() reflect.Type { return reflect.TypeFor[v1alpha1.KubeProxyConfiguration]() }

func configFieldType(dotted string) reflect.Type {
	t := configType()
	for key := range strings.SplitSeq(dotted, ".") {
		t = jsontree.FieldsOf(t)[key]
	}
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// values is what a configuration means: each field's value as text, by dotted path, with defaults filled in and unset fields left out.
type values map[string]string

func meaning(config object) values {
	v := values{}
	v.flatten(configType(), config, "")
	for field, value := range configDefaults {
		v[field] = cmp.Or(v[field], value)
	}
	if v["mode"] == modeNFTables && v["nodePortAddresses"] == "primary" {
		delete(v, "nodePortAddresses") // that mode's default
	}
	for _, a := range listeners {
		if v[a.field] == switchedOff {
			continue
		}
		host, port := splitAddress(v[a.field])
		if host == "" && strings.Contains(v["bindAddress"], ":") {
			host = a.hostV6
		}
		v[a.field] = net.JoinHostPort(cmp.Or(host, a.host), cmp.Or(port, a.port))
	}
	return v
}

// flatten walks value, whose type t is nil where our types do not know it.
func (v values) flatten(t reflect.Type, value any, at string) {
	var text string
	switch value := value.(type) {
	case nil:
		return
	case object:
		fields := jsontree.FieldsOf(t)
		for key, child := range value {
			v.flatten(fields[key], child, jsontree.Join(at, key))
		}
		return
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = fmt.Sprint(item)
		}
		text = strings.Join(items, ",")
	default:
		text = fmt.Sprint(value)
	}
	// Zero asks for the default, except in a pointer, and perhaps in a field that we do not know.
	zeroCounts := t == nil || t.Kind() == reflect.Pointer
	if t != nil && strings.HasSuffix(t.String(), "Duration") {
		if nanoseconds, ok := value.(int64); ok {
			text = time.Duration(nanoseconds).String()
		} else if duration, err := time.ParseDuration(text); err == nil {
			text = duration.String()
		}
	}
	if text != "" && (zeroCounts || !slices.Contains([]string{"0", "0s", "false"}, text)) {
		v[at] = text
	}
}

func (v values) list(field string) []string {
	if v[field] == "" {
		return nil
	}
	return strings.Split(v[field], ",")
}

// process is a draft's kube-proxy, with the configuration that it reads.
type process struct {
	*commandLine
	draft  *draft
	config object
	file   *entry // nil for a proxy configured by flags alone

	statesMode bool // so that the version's default does not count
}

func (d *draft) process() (*process, error) {
	line, err := d.commandLine()
	if err != nil {
		return nil, err
	}
	p := &process{commandLine: line, draft: d}
	file := line.get("config")
	if file == "" {
		p.config, _ = line.flagsAsConfig() // what a file cannot express matters only to moveFlagsToFile
		p.statesMode = line.get("proxy-mode") != ""
		return p, nil
	}
	e, ok := d.entryAt(line.container, file)
	if !ok {
		return nil, fmt.Errorf("kube-proxy's configuration %q is not a key of a mounted ConfigMap or Secret, so its settings cannot be known: put it in a ConfigMap", file)
	}
	p.file = &e
	p.config, err = parseConfig(d.sources[e.ref][e.key])
	if err != nil {
		return nil, fmt.Errorf("key %q of %s: %w", e.key, e.ref, err)
	}
	p.statesMode = jsontree.LookupString(p.config, "mode") != ""
	if !p.statesMode {
		p.config["mode"] = defaultMode(parseImage(line.container.Image).version())
	}
	return p, nil
}

func parseConfig(raw []byte) (object, error) {
	config, err := decodeObject(raw)
	if err != nil {
		return nil, err
	}
	if config["kind"] != configKind || config["apiVersion"] != configAPIVersion {
		return nil, fmt.Errorf("it is not a %s of %s", configKind, configAPIVersion)
	}
	return config, nil
}

// effective is the meaning of the configuration together with the flags that win over it.
func (p *process) effective(ignoredFlags ...string) values {
	v := meaning(p.config)
	for name, field := range loggingFields {
		if text := p.get(name); text != "" && !slices.Contains(ignoredFlags, name) {
			delete(v, field)
			v.flatten(configFieldType(field), text, field)
		}
	}
	return v
}

// setField changes a setting that has both a flag and a field, wherever this proxy reads it.
func (p *process) setField(flagName, value string) error {
	jsontree.Put(p.config, flagFields[flagName], value)
	if p.file == nil {
		p.set(flagName, value)
		return nil
	}
	return p.saveConfig()
}

func (p *process) saveConfig() error {
	// Upstream plans to change the default mode, which must not change this proxy.
	p.config["mode"] = cmp.Or(jsontree.LookupString(p.config, "mode"), modeIPTables)
	raw, err := yaml.Marshal(p.config)
	p.draft.sources[p.file.ref][p.file.key] = raw
	return err
}

// useConfigFile points the proxy at a new file that holds p.config.
func (p *process) useConfigFile() error {
	file, err := p.draft.addFile(p.container, configFileName, nil)
	if err != nil {
		return err
	}
	e, ok := p.draft.entryAt(p.container, file)
	if !ok {
		return fmt.Errorf("the volume %q and the path %s are reserved: rename that volume", ownVolume, ownMount)
	}
	p.file = &e
	p.set("config", file)
	return p.saveConfig()
}

// Settings are the values that a proxy really uses.
type Settings struct {
	Image   string
	Version string // vX.Y.Z from the image's tag, or ""
	Mode    string // never empty
	// APIServer is "" if only a file on the host, or nothing, names it.
	APIServer string
	// The addresses are host:port, or "" if switched off. The host may be HostIP.
	MetricsAddress, HealthzAddress string
	ExcludeCIDRs                   []string
	Scheduler                      string // empty for the default, and outside IPVS mode
	StrictARP                      bool
	PullSecrets                    []corev1.LocalObjectReference
	// KilledWithin is how long a pod must live to show that it passes its own probes. It is 0 without any.
	KilledWithin time.Duration
}

// HealthPort is 0 if it is switched off.
func (s Settings) HealthPort() int {
	_, text := splitAddress(s.HealthzAddress)
	port, _ := strconv.Atoi(text)
	return port
}

// Settings returns the effective values: with --config, kube-proxy ignores most flags.
func (s Spec) Settings() Settings {
	settings := s.settings
	settings.ExcludeCIDRs = slices.Clone(settings.ExcludeCIDRs)
	return settings
}

func (d *draft) settings() (Settings, error) {
	p, err := d.process()
	if err != nil {
		return Settings{}, err
	}
	cluster, err := p.cluster()
	if err != nil {
		return Settings{}, err
	}
	v := p.effective()
	address := func(field string) string {
		if v[field] == switchedOff {
			return ""
		}
		return v[field]
	}
	var scheduler string
	if v["mode"] == modeIPVS {
		scheduler = v["ipvs.scheduler"]
	}
	return Settings{
		Image:          p.container.Image,
		Version:        parseImage(p.container.Image).version(),
		Mode:           v["mode"],
		APIServer:      cluster.Server,
		MetricsAddress: address(metricsField),
		HealthzAddress: address(healthzField),
		Scheduler:      scheduler,
		StrictARP:      v["ipvs.strictARP"] == "true",
		ExcludeCIDRs:   v.list("ipvs.excludeCIDRs"),
		PullSecrets:    d.pod.Spec.ImagePullSecrets,
		KilledWithin:   killedWithin(&d.pod.Spec),
	}, nil
}
