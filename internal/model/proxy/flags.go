package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

// flagFields maps each flag that --config silences to its field in the file.
var flagFields = map[string]string{
	"bind-address":                      "bindAddress",
	"bind-address-hard-fail":            "bindAddressHardFail",
	"cluster-cidr":                      "clusterCIDR",
	"config-sync-period":                "configSyncPeriod",
	"conntrack-max-per-core":            "conntrack.maxPerCore",
	"conntrack-min":                     "conntrack.min",
	"conntrack-tcp-be-liberal":          "conntrack.tcpBeLiberal",
	"conntrack-tcp-timeout-close-wait":  "conntrack.tcpCloseWaitTimeout",
	"conntrack-tcp-timeout-established": "conntrack.tcpEstablishedTimeout",
	"conntrack-udp-timeout":             "conntrack.udpTimeout",
	"conntrack-udp-timeout-stream":      "conntrack.udpStreamTimeout",
	"detect-local-mode":                 "detectLocalMode",
	"feature-gates":                     "featureGates",
	"healthz-bind-address":              healthzField,
	"iptables-localhost-nodeports":      "iptables.localhostNodePorts",
	"iptables-masquerade-bit":           "iptables.masqueradeBit",
	"iptables-min-sync-period":          "iptables.minSyncPeriod",
	"iptables-sync-period":              "iptables.syncPeriod",
	"ipvs-exclude-cidrs":                "ipvs.excludeCIDRs",
	"ipvs-min-sync-period":              "ipvs.minSyncPeriod",
	"ipvs-scheduler":                    "ipvs.scheduler",
	"ipvs-strict-arp":                   "ipvs.strictARP",
	"ipvs-sync-period":                  "ipvs.syncPeriod",
	"ipvs-tcp-timeout":                  "ipvs.tcpTimeout",
	"ipvs-tcpfin-timeout":               "ipvs.tcpFinTimeout",
	"ipvs-udp-timeout":                  "ipvs.udpTimeout",
	"kube-api-burst":                    "clientConnection.burst",
	"kube-api-content-type":             "clientConnection.contentType",
	"kube-api-qps":                      "clientConnection.qps",
	"kubeconfig":                        kubeconfigField,
	"masquerade-all":                    "iptables.masqueradeAll",
	"metrics-bind-address":              metricsField,
	"nodeport-addresses":                "nodePortAddresses",
	"oom-score-adj":                     "oomScoreAdj",
	"pod-bridge-interface":              "detectLocal.bridgeInterface",
	"pod-interface-name-prefix":         "detectLocal.interfaceNamePrefix",
	"profiling":                         "enableProfiling",
	"proxy-mode":                        "mode",
	"proxy-port-range":                  "portRange",
	"show-hidden-metrics-for-version":   "showHiddenMetricsForVersion",
}

// loggingFields maps the flags that win over the file to their fields.
var loggingFields = map[string]string{
	"v":                   "logging.verbosity",
	"logging-format":      "logging.format",
	"log-flush-frequency": "logging.flushFrequency",
}

// listener is an address that kube-proxy serves on.
type listener struct{ field, flag, portFlag, host, hostV6, port string }

var listeners = []listener{
	{healthzField, "healthz-bind-address", "healthz-port", "0.0.0.0", "::", "10256"},
	{metricsField, "metrics-bind-address", "metrics-port", "127.0.0.1", "::1", "10249"},
}

// splitAddress accepts an address with or without a port.
func splitAddress(address string) (host, port string) {
	if host, port, err := net.SplitHostPort(address); err == nil {
		return host, port
	}
	return strings.Trim(address, "[]"), ""
}

// staysAFlag reports whether a flag means the same with and without --config.
func staysAFlag(name string) bool {
	return strings.HasPrefix(name, "log") || slices.Contains([]string{
		"v", "vmodule", "hostname-override", "master", "config", "version", "cleanup", "cleanup-ipvs", "init-only", "boot-id-file", "machine-id-file",
		"alsologtostderr", "stderrthreshold", "add-dir-header", "one-output", "skip-headers", "skip-log-headers",
	}, name)
}

func takesValue(name string) bool {
	if field, ok := flagFields[name]; ok {
		return configFieldType(field).Kind() != reflect.Bool
	}
	return !slices.Contains([]string{"cleanup", "cleanup-iptables", "init-only", "help", "h", "version"}, name)
}

// flagsAsConfig is the configuration file that means what the flags mean.
// The error lists the flags that no file can express; the rest is still returned.
func (l *commandLine) flagsAsConfig() (object, error) {
	config := object{"apiVersion": configAPIVersion, "kind": configKind}
	var errs []error
	for _, f := range l.flags {
		field, ok := flagFields[f.name]
		if !ok {
			if !staysAFlag(f.name) && f.name != "healthz-port" && f.name != "metrics-port" {
				errs = append(errs, fmt.Errorf("the flag %q has no known field in a configuration file", "--"+f.name))
			}
			continue
		}
		value, err := flagValue(configFieldType(field), f.value, jsontree.Lookup(config, field))
		if err != nil {
			errs = append(errs, fmt.Errorf("the flag --%s must be %s", f.name, jsontree.DescribeType(configFieldType(field))))
			continue
		}
		jsontree.Put(config, field, value)
	}
	// A file's defaults for these follow bindAddress, and the flags' do not.
	for _, a := range listeners {
		address, isSet := jsontree.Lookup(config, a.field).(string)
		host, port := splitAddress(address)
		config[a.field] = net.JoinHostPort(cmp.Or(host, a.host), cmp.Or(port, l.get(a.portFlag), a.port))
		if isSet && address == "" {
			config[a.field] = switchedOff
		}
	}
	config["mode"] = cmp.Or(jsontree.LookupString(config, "mode"), defaultMode(parseImage(l.container.Image).version()))
	if config["mode"] == modeNFTables {
		// nftables mode has no flags of its own, and obeys these.
		for _, name := range []string{"syncPeriod", "minSyncPeriod", "masqueradeAll"} {
			if value := jsontree.Lookup(config, "iptables."+name); value != nil {
				jsontree.Put(config, "nftables."+name, value)
			}
		}
	}
	// Since 1.31 the flags start from iptables mode's defaults in every mode.
	if config["mode"] == modeIPVS && l.get("ipvs-min-sync-period") == "" && !skew.OlderThan(parseImage(l.container.Image).version(), 31) {
		jsontree.Put(config, "ipvs.minSyncPeriod", configDefaults["iptables.minSyncPeriod"])
	}
	// In a file, zero asks for the default of one second.
	for _, field := range []string{"iptables.minSyncPeriod", "ipvs.minSyncPeriod", "nftables.minSyncPeriod"} {
		if jsontree.Lookup(config, field) == "0s" {
			jsontree.Put(config, field, "1ns")
		}
	}
	return config, errors.Join(errs...)
}

// flagValue parses a flag for a field of type t. Lists and maps add to the value of an earlier mention.
func flagValue(t reflect.Type, text string, earlier any) (any, error) {
	items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
	switch t.Kind() {
	case reflect.Bool:
		return strconv.ParseBool(text)
	case reflect.Int32, reflect.Uint32:
		return strconv.ParseInt(text, 0, 32)
	case reflect.Float32:
		var number float64
		err := decodeTyped([]byte(text), &number) // unlike ParseFloat, refuses what JSON cannot hold
		return number, err
	case reflect.Struct:
		duration, err := time.ParseDuration(text)
		return duration.String(), err
	case reflect.Slice:
		list, _ := earlier.([]any)
		for _, item := range items {
			list = append(list, item)
		}
		return list, nil
	case reflect.Map:
		gates, ok := earlier.(object)
		if !ok {
			gates = object{}
		}
		for _, item := range items {
			name, state, _ := strings.Cut(item, "=")
			on, err := strconv.ParseBool(strings.TrimSpace(state))
			if err != nil {
				return nil, err
			}
			gates[strings.TrimSpace(name)] = on
		}
		return gates, nil
	default:
		return text, nil
	}
}
