package proxy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
)

var (
	versionPattern    = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)([-+_][\w.+-]*)?$`)
	digestPattern     = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	prereleasePattern = regexp.MustCompile(`^-(alpha|beta|rc)\.\d+$`)
)

type image struct{ repository, tag, digest string }

func parseImage(name string) image {
	if parts := reference.ReferenceRegexp.FindStringSubmatch(name); parts != nil {
		return image{parts[1], parts[2], parts[3]}
	}
	return image{repository: name}
}

func (i image) version() string {
	if match := versionPattern.FindStringSubmatch(i.tag); match != nil {
		return "v" + match[1]
	}
	return ""
}

// retag returns the image of another version. A vendor's tag or a digest cannot be derived, so it must be given.
func retag(current, wanted string) (string, error) {
	tag, digest, _ := strings.Cut(strings.TrimSpace(wanted), "@")
	match := versionPattern.FindStringSubmatch(tag)
	if match == nil || strings.Contains(tag, "+") || digest != "" && !digestPattern.MatchString(digest) {
		return "", fmt.Errorf("%q is not a version such as v1.34.3, a whole tag such as v1.34.3-vendor.1, or either with @sha256:DIGEST", wanted)
	}
	number, suffix := match[1], match[2]
	old := parseImage(current)
	oldSuffix := ""
	if oldMatch := versionPattern.FindStringSubmatch(old.tag); oldMatch != nil && !prereleasePattern.MatchString(oldMatch[2]) {
		oldSuffix = oldMatch[2]
	}
	tag = "v" + number + suffix
	if old.version() != "" && !strings.HasPrefix(old.tag, "v") {
		tag = number + suffix
	}
	switch sameTag := tag == old.tag || suffix == "" && oldSuffix != "" && old.version() == "v"+number; {
	case sameTag && digest == "":
		return current, nil
	case sameTag:
		tag = old.tag
	case oldSuffix != "" && suffix == "":
		return "", fmt.Errorf("the image %s has a vendor's tag, and the one for v%s cannot be derived from it: give the whole tag, in the form v%s%s", current, number, number, oldSuffix)
	case old.digest != "" && digest == "":
		return "", fmt.Errorf("the image %s is pinned by digest: give the new one as %s@sha256:DIGEST, or set the image in kube_proxy_patches", current, tag)
	}
	return strings.TrimSuffix(old.repository+":"+tag+"@"+digest, "@"), nil
}

// TagFor returns what to ask for to bring an image to a version. A vendor's tag or a digest cannot be derived, so it is
// taken from an image of the same repository and version, if one is known.
func TagFor(current, version string, known []string) (string, error) {
	_, err := retag(current, version)
	if err == nil {
		return version, nil
	}
	for _, name := range slices.Backward(known) { // sorted, so the latest build first
		other := parseImage(name)
		tag := strings.TrimSuffix(other.tag+"@"+other.digest, "@")
		if _, err := retag(current, tag); err == nil && other.repository == parseImage(current).repository && other.version() == version {
			return tag, nil
		}
	}
	return "", err
}

// VersionOf returns the vX.Y.Z in a tag.
func VersionOf(tag string) string {
	tag, _, _ = strings.Cut(tag, "@")
	return image{tag: tag}.version()
}
