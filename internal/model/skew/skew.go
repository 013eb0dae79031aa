// Package skew holds Kubernetes' rules on which versions of its components may run together.
package skew

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

func parseVersion(component, text string) (*version.Version, error) {
	v, err := version.ParseGeneric(text)
	if err != nil {
		return nil, fmt.Errorf("the version of %s is not known (%q)", component, text)
	}
	return v, nil
}

// OlderThan reports whether a version is known to come before 1.minor.
func OlderThan(text string, minor uint) bool {
	v, err := version.ParseGeneric(text)
	return err == nil && v.LessThan(version.MajorMinor(1, minor))
}

// Check applies Kubernetes' version skew policy, which counts minor
// versions, and names each component in the way. apiServers maps names to
// versions. An empty kubeletVersion checks the API servers alone.
func Check(proxyVersion, kubeletVersion string, apiServers map[string]string) error {
	proxy, err := parseVersion("kube-proxy", proxyVersion)
	if err != nil {
		return err
	}
	if len(apiServers) == 0 {
		return errors.New("the version of no API server is known")
	}
	limit := 3
	if OlderThan(proxyVersion, 25) {
		limit = 2
	}
	check := func(component, text string, mayLead int) error {
		other, err := parseVersion(component, text)
		if err != nil {
			return err
		}
		switch lead := int(proxy.Minor()) - int(other.Minor()); {
		case proxy.Major() != other.Major():
			return fmt.Errorf("kube-proxy %s and %s (%s) differ in their major version", proxyVersion, component, text)
		case lead > 0 && mayLead == 0:
			return fmt.Errorf("kube-proxy %s is newer than %s (%s): upgrade that first", proxyVersion, component, text)
		case lead > mayLead:
			return fmt.Errorf("kube-proxy %s is more than %d minor versions newer than %s (%s): upgrade that first", proxyVersion, limit, component, text)
		case -lead > limit:
			return fmt.Errorf("kube-proxy %s is more than %d minor versions older than %s (%s): choose a newer version", proxyVersion, limit, component, text)
		}
		return nil
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(apiServers)) {
		errs = append(errs, check("API server "+name, apiServers[name], 0))
	}
	if kubeletVersion != "" {
		errs = append(errs, check("the kubelet", kubeletVersion, limit))
	}
	return errors.Join(errs...)
}

// Auto is the older of the kubelet and the oldest API server, as vX.Y.Z.
func Auto(kubeletVersion string, apiServers map[string]string) (string, error) {
	oldest, err := parseVersion("the kubelet", kubeletVersion)
	if err != nil {
		return "", err
	}
	if len(apiServers) == 0 {
		return "", errors.New("the version of no API server is known")
	}
	for _, name := range slices.Sorted(maps.Keys(apiServers)) {
		v, err := parseVersion("API server "+name, apiServers[name])
		if err != nil {
			return "", err
		}
		if v.LessThan(oldest) {
			oldest = v
		}
	}
	return fmt.Sprintf("v%d.%d.%d", oldest.Major(), oldest.Minor(), oldest.Patch()), nil
}

// Before reports whether one version is known to be older than another.
func Before(a, b string) bool {
	first, errA := version.ParseGeneric(a)
	second, errB := version.ParseGeneric(b)
	return errA == nil && errB == nil && first.LessThan(second)
}
