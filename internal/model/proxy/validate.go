package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
	"github.com/kpmigrate/kpmigrate/internal/model/skew"
)

// The rules in this file are those of Kubernetes' pkg/proxy/apis/config/validation. kube-proxy exits at a value that
// breaks one, and would do so on the canary only after its old proxy has stopped.

// CheckConfig finds what is wrong with a partial configuration whichever proxy it is laid over. A field that we do not
// know may be a newer Kubernetes', so it counts only if it looks like a misspelling.
func CheckConfig(config json.RawMessage) error {
	if len(config) == 0 {
		return nil
	}
	wanted, err := decodeObject(config)
	if err != nil {
		return err
	}
	strictly := jsontree.CheckFields(configType(), wanted, nil, "")
	if _, misspelt := errors.AsType[jsontree.MisspeltError](strictly); misspelt {
		return strictly
	}
	err = jsontree.CheckFields(configType(), wanted, wanted, "")
	if err != nil {
		return err
	}
	return checkFields(meaning(object{}), meaning(wanted), "")
}

// checkChanges refuses fields that are not the inventory's to set, and values at which kube-proxy would exit.
func checkChanges(before, after values, version string) error {
	err := checkFields(before, after, version)
	if err != nil || checkTogether(before, version) != nil {
		return err // a rule that the running proxy breaks does not hold in its version
	}
	return checkTogether(after, version)
}

func checkFields(before, after values, version string) error {
	reserved := map[string]string{
		"apiVersion":       "leave it out",
		"kind":             "leave it out",
		"mode":             "use --mode, or kube_proxy_mode and --change-mode",
		"hostnameOverride": "the name comes from the Node",
		kubeconfigField:    "the credential follows the proxy's form",
	}
	formats := formatsIn(version)
	var errs []error
	for _, field := range changedKeys(before, after) {
		if advice, isReserved := reserved[field]; isReserved {
			errs = append(errs, fmt.Errorf("field %q cannot be changed here: %s", field, advice))
		}
		for _, item := range after.list(field) {
			if format, hasFormat := formats[field]; hasFormat && !format.valid(item) {
				errs = append(errs, fmt.Errorf("field %q: %q is not %s", field, item, format.name))
			}
		}
	}
	return errors.Join(errs...)
}

// checkTogether holds the rules that concern more than one value.
func checkTogether(v values, version string) error {
	shortest := v["mode"] + ".minSyncPeriod"
	longest := v["mode"] + ".syncPeriod"
	minimum, _ := time.ParseDuration(v[shortest]) // unset is zero
	maximum, _ := time.ParseDuration(v[longest])
	interfaceFields := map[string]string{
		"BridgeInterface":     "detectLocal.bridgeInterface",
		"InterfaceNamePrefix": "detectLocal.interfaceNamePrefix",
	}
	interfaceField := interfaceFields[v["detectLocalMode"]]
	addresses := v.list("nodePortAddresses")
	mixesPrimary := slices.Contains(addresses, "primary") && slices.ContainsFunc(addresses, isCIDR)
	switch {
	case maximum > 0 && minimum > maximum:
		return fmt.Errorf("%s (%s) must not be longer than %s (%s): set both", shortest, minimum, longest, maximum)
	case interfaceField != "" && v[interfaceField] == "":
		return fmt.Errorf("detectLocalMode %s needs %s", v["detectLocalMode"], interfaceField)
	case mixesPrimary && skew.OlderThan(version, loopbackKeywordsSince):
		return errors.New(`nodePortAddresses takes either "primary" or CIDRs`)
	}
	return nil
}

// format is what each item of a field must be.
type format struct {
	valid func(string) bool
	name  string
}

func formatsIn(version string) map[string]format {
	keywords := []string{"primary", "localhost", "all"}
	if skew.OlderThan(version, loopbackKeywordsSince) {
		keywords = keywords[:1]
	}
	nodePortAddress := format{
		valid: func(text string) bool { return slices.Contains(keywords, text) || isCIDR(text) },
		name:  fmt.Sprintf(`a CIDR or "primary" (or from v1.%d "localhost" or "all")`, loopbackKeywordsSince),
	}
	count := between(0, math.MaxInt32)
	formats := map[string]format{
		"bindAddress":            {isIP, "an IP address"},
		healthzField:             {isListener, "an IP address and port"},
		metricsField:             {isListener, "an IP address and port"},
		"clusterCIDR":            {isCIDR, "a CIDR"},
		"ipvs.excludeCIDRs":      {isCIDR, "a CIDR"},
		"nodePortAddresses":      nodePortAddress,
		"clientConnection.burst": count,
		"conntrack.maxPerCore":   count,
		"conntrack.min":          count,
		"iptables.masqueradeBit": between(0, 31),
		"nftables.masqueradeBit": between(0, 31),
		"oomScoreAdj":            between(-1000, 1000),
		"detectLocalMode":        oneOf("ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix"),
		"logging.format":         oneOf("text", "json"),
	}
	for _, field := range []string{
		"configSyncPeriod",
		"conntrack.tcpCloseWaitTimeout", "conntrack.tcpEstablishedTimeout", "conntrack.udpStreamTimeout", "conntrack.udpTimeout",
		"iptables.minSyncPeriod", "iptables.syncPeriod",
		"ipvs.minSyncPeriod", "ipvs.syncPeriod", "ipvs.tcpFinTimeout", "ipvs.tcpTimeout", "ipvs.udpTimeout",
		"nftables.minSyncPeriod", "nftables.syncPeriod",
	} {
		formats[field] = format{func(text string) bool { return !strings.HasPrefix(text, "-") }, "a time of zero or more"}
	}
	return formats
}

func between(least, most int) format {
	valid := func(text string) bool {
		number, err := strconv.Atoi(text)
		return err == nil && least <= number && number <= most
	}
	return format{valid, fmt.Sprintf("from %d to %d", least, most)}
}

func oneOf(choices ...string) format {
	return format{func(text string) bool { return slices.Contains(choices, text) }, "one of " + strings.Join(choices, ", ")}
}

func isIP(text string) bool { return net.ParseIP(text) != nil }

func isListener(text string) bool {
	host, port := splitAddress(text)
	return isIP(host) && between(1, math.MaxUint16).valid(port)
}

func isCIDR(text string) bool {
	_, _, err := net.ParseCIDR(text)
	return err == nil
}
