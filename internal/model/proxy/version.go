package proxy

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

var (
	versionPattern    = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)([-+_][\w.+-]*)?$`)
	digestPattern     = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	prereleasePattern = regexp.MustCompile(`^-(alpha|beta|rc)\.\d+$`)
)

type image struct{ repository, tag, digest string }

func parseImage(reference string) image {
	var i image
	i.repository, i.digest, _ = strings.Cut(reference, "@")
	if colon := strings.LastIndex(i.repository, ":"); colon > strings.LastIndex(i.repository, "/") {
		i.repository, i.tag = i.repository[:colon], i.repository[colon+1:]
	}
	return i
}

func (i image) version() string {
	if match := versionPattern.FindStringSubmatch(i.tag); match != nil {
		return "v" + match[1]
	}
	return ""
}

// retag returns the image of another version. A vendor's tag or a digest cannot be derived, so it must be given.
func retag(reference, wanted string) (string, error) {
	tag, digest, _ := strings.Cut(strings.TrimSpace(wanted), "@")
	match := versionPattern.FindStringSubmatch(tag)
	if match == nil || strings.Contains(tag, "+") || digest != "" && !digestPattern.MatchString(digest) {
		return "", fmt.Errorf("%q is not a version such as v1.34.3, a whole tag such as v1.34.3-vendor.1, or either with @sha256:DIGEST", wanted)
	}
	number, suffix := match[1], match[2]
	old := parseImage(reference)
	oldSuffix := ""
	if oldMatch := versionPattern.FindStringSubmatch(old.tag); oldMatch != nil && !prereleasePattern.MatchString(oldMatch[2]) {
		oldSuffix = oldMatch[2]
	}
	if tag = "v" + number + suffix; old.version() != "" && !strings.HasPrefix(old.tag, "v") {
		tag = number + suffix
	}
	switch sameTag := tag == old.tag || suffix == "" && oldSuffix != "" && old.version() == "v"+number; {
	case sameTag && digest == "":
		return reference, nil
	case sameTag:
		tag = old.tag
	case oldSuffix != "" && suffix == "":
		return "", fmt.Errorf("the image %s has a vendor's tag, and the one for v%s cannot be derived from it: give the whole tag, in the form v%s%s", reference, number, number, oldSuffix)
	case old.digest != "" && digest == "":
		return "", fmt.Errorf("the image %s is pinned by digest: give the new one as %s@sha256:DIGEST, or set the image in kube_proxy_patches", reference, tag)
	}
	return strings.TrimSuffix(old.repository+":"+tag+"@"+digest, "@"), nil
}

func parseVersion(component, text string) (*version.Version, error) {
	v, err := version.ParseGeneric(text)
	if err != nil {
		return nil, fmt.Errorf("the version of %s is not known (%q)", component, text)
	}
	return v, nil
}

// olderThan reports whether a version is known to come before 1.minor.
func olderThan(text string, minor uint) bool {
	v, err := version.ParseGeneric(text)
	return err == nil && v.LessThan(version.MajorMinor(1, minor))
}

// CheckSkew applies Kubernetes' version skew policy, which counts minor
// versions, and names each component in the way. apiServers maps names to
// versions. An empty kubeletVersion checks the API servers alone.
func CheckSkew(proxyVersion, kubeletVersion string, apiServers map[string]string) error {
	proxy, err := parseVersion("kube-proxy", proxyVersion)
	if err != nil {
		return err
	}
	if len(apiServers) == 0 {
		return errors.New("the version of no API server is known")
	}
	limit := 3
	if olderThan(proxyVersion, 25) {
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
			return fmt.Errorf("kube-proxy %s is more than %d minor versions older than %s (%s): choose a newer kube_proxy_version", proxyVersion, limit, component, text)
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

// AutoVersion is the older of the kubelet and the oldest API server, as vX.Y.Z.
func AutoVersion(kubeletVersion string, apiServers map[string]string) (string, error) {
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
