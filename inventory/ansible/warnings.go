package ansible

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
)

// warnings is a set of messages, safe for concurrent use.
type warnings struct{ found sync.Map }

func (w *warnings) add(format string, args ...any) { w.found.Store(fmt.Sprintf(format, args...), true) }

// Warnings returns what looks like a mistake but does not stop a run, each thing once. Call it after Select, which
// adds the patterns that matched nothing.
func (inv *Inventory) Warnings() (all []string) {
	const most = 50
	inv.lint.Do(func() {
		inv.warnOfNearMisses()
		inv.warnOfAliasClashes()
	})
	for message := range inv.warnings.found.Range {
		all = append(all, message.(string))
	}
	slices.Sort(all)
	if len(all) > most {
		return append(all[:most], fmt.Sprintf("and %d more warnings about the inventory", len(all)-most))
	}
	return all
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
				meant := cmp.Or(text.Closest(name, 2, inv.play.Variables...), text.Closest(name, 1, "ansible_host", "ansible_port", "ansible_user",
					"ansible_become", "ansible_password", "ansible_become_password", "ansible_ssh_private_key_file", "ansible_ssh_common_args"))
				if meant != "" && meant != name {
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
			var winner *Variable
			var winnerRank int
			for _, name := range slices.Backward(aliases) {
				switch v, rank := stack.strongest(name); {
				case v == nil || v.Value == nil:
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
func differ(a, b *Variable) bool {
	mentions := func(v, other *Variable) bool {
		text, _ := v.Value.(string)
		return strings.Contains(text, other.name)
	}
	return !reflect.DeepEqual(a.Value, b.Value) && !mentions(a, b) && !mentions(b, a)
}
