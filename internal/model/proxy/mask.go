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
	urlCredential = regexp.MustCompile(`(://)\S*@|(^|[\s="'])[^\s/:@="']+:(?:[^\s/]|/[^\s/])\S*@(sha256:)?`)
	secretSetting = regexp.MustCompile(`(?i)(` + secretWords + `["']?(?:=|:[ \t]*))(?:(?:bearer|basic) +)?("[^"]*"|'[^']*'|[^\s"']+)`)
	privateKey    = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|$)`)

	// No list of the names of secrets can be complete. Where users write free text, only what these match is shown.
	harmlessEnv        = regexp.MustCompile(`(?i)^((https?|all|no)_proxy|KUBERNETES_SERVICE_(HOST|PORT)|KUBE_PROXY_(MODE|NFTABLES_\w+)|GO(MEMLIMIT|MAXPROCS|GC|DEBUG)|NODE_?NAME|TZ|PATH)$`)
	harmlessFlag       = regexp.MustCompile(`^(config|master|hostname-override|(healthz|metrics)-port|vmodule|log-file|(also-?)?(logtostderr|stdout))$`)
	harmlessWord       = regexp.MustCompile(`^(kube-proxy|exec|(ba)?sh|\d?[|&;<>]+\d?|\$\(\w+\)|(\d?>+)?/(usr|s?bin|var|etc|dev|run|tmp|go-runner)[\w./-]*)$`)
	harmlessAnnotation = regexp.MustCompile(`^([\w.-]+\.)?(kubernetes|k8s|kpmigrate|prometheus)\.io/`)
	// knownDocument is a file whose fields are Kubernetes' own, so that the names of its secrets are known.
	knownDocument = regexp.MustCompile(`\bkind"?: *"?(KubeProxyConfiguration|ClusterConfiguration|Config)\b`)

	namedWord = regexp.MustCompile(`(?s)^(--[\w-]+|-\w|[A-Za-z_][\w-]*)(=.*)?$`)
	// scriptWord keeps quoted text together.
	scriptWord = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|\S)+`)
)

// maskText hides credentials in a value whose meaning is known, such as an address.
func maskText(text string) string {
	text = privateKey.ReplaceAllString(text, masked)
	text = urlCredential.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasSuffix(match, "@sha256:") { // an image
			return match
		}
		return urlCredential.ReplaceAllString(match, "${1}${2}"+masked+"@")
	})
	return secretSetting.ReplaceAllString(text, "${1}"+masked)
}

// commandMask hides the words of a command line, one after another, but for those known to be harmless.
type commandMask struct{ flag string } // the last word, if it was a flag without a value

func (m *commandMask) word(word string) string {
	harmless := func(name string) bool {
		flag := strings.TrimLeft(name, "-")
		return flagFields[flag] != "" || loggingFields[flag] != "" || harmlessFlag.MatchString(flag) || harmlessEnv.MatchString(name)
	}
	flag := m.flag
	m.flag = ""
	parts := namedWord.FindStringSubmatch(word)
	switch {
	case parts != nil && parts[2] == "" && word[0] == '-':
		m.flag = word
		return word
	case flag != "" && flag != "-c" && (parts == nil || word[0] != '-'):
		if harmless(flag) {
			return maskText(word)
		}
	case parts != nil && parts[2] != "":
		if harmless(parts[1]) {
			return maskText(word)
		}
		return parts[1] + "=" + masked
	case harmlessWord.MatchString(word):
		return word
	}
	return masked
}

// argument takes an item of a container's command, which may be a whole script.
func (m *commandMask) argument(text string) string {
	if m.flag == "-c" || m.flag == "" && !strings.HasPrefix(text, "-") {
		return scriptWord.ReplaceAllStringFunc(text, m.word)
	}
	return m.word(text)
}

func maskFile(text string) string {
	if knownDocument.MatchString(text) {
		return maskText(text)
	}
	return scriptWord.ReplaceAllStringFunc(privateKey.ReplaceAllString(text, masked), new(commandMask).word)
}

// maskTree hides what may be secret in a decoded document. key is the field that holds value.
func maskTree(value any, key string) any {
	switch value := value.(type) {
	case string:
		return maskText(value)
	case []any:
		var command commandMask
		for i, item := range value {
			if text, isText := item.(string); isText && (key == "command" || key == "args") {
				value[i] = command.argument(text)
			} else {
				value[i] = maskTree(item, key)
			}
		}
	case object:
		for name, child := range value {
			switch text, isText := child.(string); {
			case isText && key == "data":
				value[name] = maskFile(text)
			case key == "binaryData", key == "annotations" && (!harmlessAnnotation.MatchString(name) || strings.HasSuffix(name, "/last-applied-configuration")):
				value[name] = masked
			default:
				value[name] = maskTree(child, name)
			}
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
	return maskFile(string(content))
}
