package inventory

import (
	"errors"
	"fmt"

	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// CheckPrintable fails if Flatten would write something of the host that its owner keeps secret. The error names the
// variable and its file, and never the value.
func (inv *Inventory) CheckPrintable(host Host) error {
	if host.Auxiliary && host.NodeSelector == "" && !inv.Added(host.Name) {
		return nil // Flatten leaves it out
	}
	variables, err := inv.Reader(host.Name)
	if err != nil {
		return err
	}
	r := reader{variables}
	if r.NameIsSecret() {
		return errors.New("the hosts are named in a vault")
	}
	for _, v := range r.printedWords(host) {
		if v != nil && v.FromSecret() {
			return secretError(v, "comes from a vault or from lookup('file')")
		}
	}
	// These two hold free text, and the environment is where a pipeline keeps its tokens.
	patches := r.Get("kube_proxy_patches")
	for _, v := range append(r.Every("kube_proxy_config"), patches) {
		if v != nil && (v.FromSecret() || v.FromEnvironment()) {
			return secretError(v, "comes from a vault, from lookup('file') or from lookup('env')")
		}
	}
	for _, patch := range host.Patches {
		_, definedIn := patches.Origin()
		if patch.Source != definedIn && r.DocumentIsSecret(patch.Source) {
			return secretError(patches, "names "+patch.Source+", which is a vault or holds one")
		}
	}
	return r.Err
}

// printedWords returns the definitions behind the single words that Flatten writes. Some may be nil.
func (r reader) printedWords(host Host) []*ansible.Variable {
	words := []*ansible.Variable{r.Get("kube_node_selector"), r.Get("kube_override_hostname", "kube_node_name"), r.Get("kube_proxy_state")}
	if host.NodeName == "" && host.Login.Address != "" {
		words = append(words, r.Get("ansible_host", "ansible_ssh_host"))
	}
	for _, setting := range []Setting{host.Mode, host.Version} {
		if setting.Value != "" && !setting.FromFlag() {
			words = append(words, r.Get(setting.Variable))
		}
	}
	return words
}

func secretError(v *ansible.Variable, what string) error {
	name, file := v.Origin()
	return fmt.Errorf("%s: %s %s", file, name, what)
}
