package proxy

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

const (
	masked      = "***"
	secretWords = `(?:password|passwd|secret|token|api[-_]?key|access[-_]?key|private[-_]?key|key-data|authorization)`
)

var (
	urlCredential = regexp.MustCompile(`(://)[^\s/]*@|(^|[\s="'])[^\s/:@="']+:[^\s/@]+@`)
	secretName    = regexp.MustCompile(`(?i)` + secretWords + `$`)
	secretSetting = regexp.MustCompile(`(?i)(` + secretWords + `["']?(?:=|:[ \t]*)|--[\w-]*` + secretWords + ` +)(?:(?:bearer|basic) +)?("[^"]*"|'[^']*'|[^\s"']+)`)
	privateKey    = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|$)`)
	// harmlessEnv lists the variables whose values are shown. A value from a Secret can have any other name.
	harmlessEnv = regexp.MustCompile(`(?i)^((https?|all|no)_proxy|KUBERNETES_SERVICE_(HOST|PORT)|KUBE_PROXY_(MODE|NFTABLES_\w+)|GO(MEMLIMIT|MAXPROCS|GC|DEBUG)|NODE_?NAME|TZ|PATH)$`)
)

// maskText hides credentials in free text.
func maskText(text string) string {
	text = privateKey.ReplaceAllString(text, masked)
	text = urlCredential.ReplaceAllString(text, "${1}${2}"+masked+"@")
	return secretSetting.ReplaceAllString(text, "${1}"+masked)
}

// maskTree hides the credentials in a decoded document. key is the field that holds value.
func maskTree(value any, key string) any {
	switch value := value.(type) {
	case string:
		if secretName.MatchString(key) || strings.HasSuffix(key, "/last-applied-configuration") {
			return masked
		}
		return maskText(value)
	case []any:
		previous := ""
		for i, item := range value {
			if value[i] = maskTree(item, key); strings.HasPrefix(previous, "-") && secretName.MatchString(previous) {
				value[i] = masked
			}
			previous, _ = item.(string)
		}
	case object:
		for name, child := range value {
			value[name] = maskTree(child, name)
		}
		if (key == "env" || key == "httpHeaders") && value["value"] != nil && !harmlessEnv.MatchString(jsontree.NameOf(value)) {
			value["value"] = masked
		}
		if value["kind"] == kindSecret {
			delete(value, "stringData")
			value["data"] = masked
		}
	}
	return value
}

func maskedYAML(document object) string {
	raw, err := yaml.Marshal(maskTree(document, ""))
	if err != nil {
		return "# not shown: it cannot be written as YAML\n"
	}
	return string(raw)
}

// MaskManifest returns a Pod or DaemonSet as YAML, without what may be secret.
func MaskManifest(raw []byte) string {
	if len(raw) == 0 {
		return ""
	}
	document, err := decodeObject(raw)
	if err != nil {
		return fmt.Sprintf("# %d bytes that are not a manifest\n", len(raw))
	}
	return maskedYAML(document)
}

// Text is the template and its files as YAML, for a diff, without what may be
// secret. Defaults and object names are left out, so that they never show as changes.
func (s Spec) Text() string {
	d, err := s.draft()
	if err != nil {
		return ""
	}
	p, err := d.process()
	if err != nil {
		return ""
	}
	template, err := normalForm(&d.pod, nil)
	if err != nil {
		return ""
	}
	config := object{}
	for field, value := range p.effective() {
		if value != configDefaults[field] || field == "mode" {
			config[field] = value
		}
	}
	files := object{}
	for i, v := range d.pod.Spec.Volumes {
		entries, _ := d.entries(&d.pod.Spec.Volumes[i]) // a volume that cannot be mounted has no files
		for name, e := range entries {
			if p.file == nil || e != *p.file {
				files[v.Name+"/"+name] = fileText(e.ref, d.sources[e.ref][e.key])
			}
		}
	}
	return maskedYAML(object{"pod": template, "config": config, "files": files})
}

func fileText(ref Reference, content []byte) string {
	isControl := func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) }
	switch {
	case ref.Kind == kindSecret:
		return masked
	case !utf8.Valid(content) || strings.ContainsFunc(string(content), isControl):
		return fmt.Sprintf("%d bytes, hash %s", len(content), digest(content))
	}
	return string(content)
}
