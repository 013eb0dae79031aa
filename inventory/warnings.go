package inventory

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// warnings is a set of messages, safe for concurrent use.
type warnings struct {
	mu    sync.Mutex
	found map[string]bool
}

func (w *warnings) add(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.found == nil {
		w.found = map[string]bool{}
	}
	w.found[fmt.Sprintf(format, args...)] = true
}

func (w *warnings) sorted() []string {
	const most = 50
	w.mu.Lock()
	defer w.mu.Unlock()
	all := slices.Sorted(maps.Keys(w.found))
	if len(all) > most {
		return append(all[:most], fmt.Sprintf("and %d more warnings about the inventory", len(all)-most))
	}
	return all
}

// closest returns the candidate that is at most the given number of edits away, letter case and dashes aside.
func closest(word string, edits int, candidates ...string) string {
	plain := func(text string) string { return strings.ReplaceAll(strings.ToLower(text), "-", "_") }
	best := ""
	for _, candidate := range candidates {
		if max(len(word)-len(candidate), len(candidate)-len(word)) > edits {
			continue
		}
		if distance := levenshtein.ComputeDistance(plain(word), plain(candidate)); distance <= edits {
			best, edits = candidate, distance-1
		}
	}
	return best
}

// suggest returns the end of a message that names the closest candidate, or nothing.
func suggest(word string, candidates ...string) string {
	if best := closest(word, min(2, len(word)/2), candidates...); best != "" {
		return fmt.Sprintf("; did you mean %q?", best)
	}
	return ""
}

// meantVariable returns the variable of ours that a name is a near miss of.
func meantVariable(name string) string {
	meant := closest(name, 2, "kube_proxy_state", "kube_proxy_mode", "kube_proxy_version", "kube_proxy_config",
		"kube_proxy_patches", "kube_proxy_remove", "kube_node_name", "kube_node_selector")
	if meant == "" {
		meant = closest(name, 1, "ansible_host", "ansible_port", "ansible_user", "ansible_become", "ansible_password",
			"ansible_become_password", "ansible_ssh_private_key_file", "ansible_ssh_common_args")
	}
	if meant == name {
		return ""
	}
	return meant
}

// warnOfNearMisses names each misspelling once, where it is first found.
func (inv *Inventory) warnOfNearMisses() {
	seen := map[string]bool{}
	for _, h := range inv.hostOrder {
		for _, l := range inv.layersOf(h, h.playGroups) {
			for name, v := range l {
				if seen[name] {
					continue
				}
				seen[name] = true
				if meant := meantVariable(name); meant != "" {
					inv.warnings.add("%s: the variable %q has no effect; did you mean %q?", v.at, name, meant)
				}
			}
		}
	}
}

// warnOfAliasClashes finds an alias that wins by its name alone, over one that is set at least as specifically.
func (inv *Inventory) warnOfAliasClashes() {
	var families [][]string
	for _, o := range []option{
		addressOption, portOption, userOption, passwordOption, keyFileOption, hostKeyOption,
		becomeUserOption, becomePasswordOption, becomeProgramOption, becomeFlagsOption,
	} {
		families = append(families, strings.Fields(o.variables))
	}
	reported := map[[2]string]bool{}
	for _, h := range inv.hostOrder {
		stack := inv.layersOf(h, h.playGroups)
		for _, aliases := range families {
			var winner *variable
			var winnerRank int
			for _, name := range slices.Backward(aliases) {
				switch v, rank := stack.strongest(name); {
				case v == nil || v.value == nil:
				case winner == nil:
					winner, winnerRank = v, rank
				case rank >= winnerRank && !reported[[2]string{winner.name, name}] && differ(winner, v):
					reported[[2]string{winner.name, name}] = true
					inv.warnings.add("%s: %s of host %s has no effect, because %s (%s) wins in Ansible; use one name for both",
						v.at, name, h.name, winner.name, winner.at)
				}
			}
		}
	}
}

// differ lets pass an alias that is defined by the other, as in ansible_ssh_host: "{{ ansible_host }}".
func differ(a, b *variable) bool {
	mentions := func(v, other *variable) bool {
		text, _ := v.value.(string)
		return strings.Contains(text, other.name)
	}
	return !reflect.DeepEqual(a.value, b.value) && !mentions(a, b) && !mentions(b, a)
}
