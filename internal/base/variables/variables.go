// Package variables tells which of the variables given with -e may be shown or stored. A list of secret names cannot be
// complete, so it goes by the names that are known to be harmless.
package variables

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
)

const (
	// shapers are the variables that shape a plan.
	shapers = `kube_proxy_(state|mode|version|config|remove|strict_arp)|kube_(version|network_plugin|router_run_service_proxy)|` +
		`cilium_kube_proxy_replacement|calico_bpf_enabled`
	// access are the harmless variables that lead to a host or the API.
	access  = `kube_(context|node_\w+)|ansible_(host|port|user|connection|become|become_(user|method)|ssh_(port|user|private_key_file))`
	maxFile = 1 << 20

	masked = "***"
	// unreadable stands for the names in an argument that cannot be parsed.
	unreadable = "a vault or a pipe"
	// Waiver is the -e argument by which an operator goes on without the variables that a run could not store.
	Waiver = "{}"
)

var (
	shown = regexp.MustCompile(`^(` + shapers + `|` + access + `)$`)
	// A login or a context has to be repeated anyway, and the command fails by itself without.
	leadsToCluster = regexp.MustCompile(`^(ansible_\w+|kube_context)$`)
	// A patch may hold a secret, as may the journal that stores it.
	stored   = regexp.MustCompile(`^(` + shapers + `|kube_proxy_patches)$`)
	bareWord = regexp.MustCompile(`^"[\w./:@+-]+"$`)
)

// parse returns nothing for what it does not understand, such as a vault.
func parse(argument string) (values map[string]json.RawMessage) {
	if strings.HasPrefix(argument, "{") || strings.Contains(argument, "\n") {
		_ = yaml.Unmarshal([]byte(argument), &values)
		return values
	}
	words, _ := shellquote.Split(argument)
	values = map[string]json.RawMessage{}
	for _, word := range words {
		name, value, assigns := strings.Cut(word, "=")
		if !assigns {
			return nil
		}
		values[name], _ = json.Marshal(value)
	}
	return values
}

// spell is the -e argument that sets one variable.
func spell(name string, value json.RawMessage) string {
	if bareWord.Match(value) {
		return name + "=" + strings.Trim(string(value), `"`)
	}
	argument, _ := json.Marshal(map[string]json.RawMessage{name: value})
	return string(argument)
}

// Shown returns the -e arguments without what may be secret, and whether that left anything out. A file's name stays.
func Shown(arguments []string) (kept []string, withheld bool) {
	for _, argument := range arguments {
		argument = strings.TrimSpace(argument)
		if strings.HasPrefix(argument, "@") {
			kept = append(kept, argument)
			continue
		}
		values := parse(argument)
		withheld = withheld || len(values) == 0
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if shown.MatchString(name) {
				kept = append(kept, spell(name, values[name]))
			} else {
				withheld = true
			}
		}
	}
	return kept, withheld
}

// Printed returns the -e arguments for a command that is printed for pasting. A command that plans gets a blank for
// each variable that may be secret, since it would plan something else without. Any other command gets none of the
// variables that shape a plan. withheld says that something was left out which the command may need.
func Printed(arguments []string, plans bool) (kept []string, withheld bool) {
	for _, argument := range arguments {
		argument = strings.TrimSpace(argument)
		if strings.HasPrefix(argument, "@") {
			kept = append(kept, argument)
			continue
		}
		values := parse(argument)
		withheld = withheld || values == nil
		for _, name := range slices.Sorted(maps.Keys(values)) {
			switch {
			case stored.MatchString(name) && !plans:
			case shown.MatchString(name):
				kept = append(kept, spell(name, values[name]))
			case plans && !leadsToCluster.MatchString(name):
				kept = append(kept, name+"="+masked)
			default:
				withheld = true
			}
		}
	}
	return kept, withheld
}

// Args puts -e before each assignment.
func Args(assignments []string) (args []string) {
	for _, assignment := range assignments {
		args = append(args, "-e", assignment)
	}
	return args
}

// BlanksFor returns an assignment with a blank for each of the names that Stored could not keep.
func BlanksFor(unstored []string) (arguments []string) {
	for _, name := range unstored {
		if name != unreadable {
			arguments = append(arguments, name+"="+masked)
		}
	}
	return arguments
}

// Blanks names the variables that still have the blank of Printed for a value.
func Blanks(arguments []string) (names []string) {
	for _, argument := range arguments {
		for name, value := range parse(strings.TrimSpace(argument)) {
			if string(value) == `"`+masked+`"` {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// Masked returns one -e argument with *** for each value that may be secret.
func Masked(argument string) string {
	if kept, withheld := Shown([]string{argument}); !withheld {
		return strings.Join(kept, " ")
	}
	var parts []string
	values := parse(strings.TrimSpace(argument))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if shown.MatchString(name) {
			parts = append(parts, spell(name, values[name]))
		} else {
			parts = append(parts, name+"="+masked)
		}
	}
	return cmp.Or(strings.Join(parts, " "), masked)
}

// Inlined replaces each @FILE with what the file holds.
func Inlined(arguments []string) (inlined []string) {
	for _, argument := range arguments {
		if path, isFile := strings.CutPrefix(strings.TrimSpace(argument), "@"); isFile {
			// A pipe has been emptied by the inventory. Whatever is not read here counts as withheld.
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() < maxFile {
				raw, _ := os.ReadFile(path)
				argument = text.Decode(raw) + "\n"
			}
		}
		inlined = append(inlined, argument)
	}
	return inlined
}

// Stored returns the variables that shape a plan, one an argument, and the names of the others. It leaves out files
// and templates: what comes back from the cluster must not read anything on the operator's machine.
func Stored(arguments []string) (kept, unstored []string) {
	all := merged(arguments)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		switch {
		case stored.MatchString(name) && literal(name, all[name]):
			kept = append(kept, spell(name, all[name]))
		case !leadsToCluster.MatchString(name):
			unstored = append(unstored, name)
		}
	}
	return kept, unstored
}

// Lacking returns those of Stored's names that the arguments neither set nor waive.
func Lacking(unstored, arguments []string) []string {
	if slices.Contains(arguments, Waiver) {
		return nil
	}
	given := merged(arguments)
	return slices.DeleteFunc(slices.Clone(unstored), func(name string) bool { return given[name] != nil })
}

// NotSetBy returns those of Stored's variables to which the arguments give no new value.
func NotSetBy(kept, arguments []string) []string {
	given := merged(arguments)
	return slices.DeleteFunc(slices.Clone(kept), func(assignment string) bool {
		for name := range parse(assignment) {
			if given[name] != nil {
				return true
			}
		}
		return false
	})
}

// merged returns the last value of each variable.
func merged(arguments []string) map[string]json.RawMessage {
	all := map[string]json.RawMessage{}
	for _, argument := range arguments {
		values := parse(strings.TrimLeft(argument, " "))
		if values == nil {
			all[unreadable] = json.RawMessage("null")
		}
		maps.Copy(all, values)
	}
	return all
}

func literal(name string, value json.RawMessage) bool {
	if slices.ContainsFunc([]string{"{{", "{%", "$ANSIBLE_VAULT"}, func(mark string) bool { return bytes.Contains(value, []byte(mark)) }) {
		return false
	}
	if name != "kube_proxy_patches" {
		return true
	}
	var patches []json.RawMessage
	isPath := func(patch json.RawMessage) bool { return patch[0] == '"' }
	return json.Unmarshal(value, &patches) == nil && !slices.ContainsFunc(patches, isPath)
}
