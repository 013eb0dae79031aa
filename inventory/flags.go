package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// FromFlags is what --mode, --proxy-version and --set ask of every host. It beats every variable, also one from -e.
type FromFlags struct {
	Mode    string
	Version string
	Configs []json.RawMessage // partial KubeProxyConfigurations; the last one wins
}

// IsZero reports whether none of those flags was given.
func (f FromFlags) IsZero() bool { return f.Mode == "" && f.Version == "" && len(f.Configs) == 0 }

// FromFlag reports whether a flag such as --mode gave the value, and no variable.
func (s Setting) FromFlag() bool { return strings.HasPrefix(s.Variable, "--") }

// ParseVersion returns auto, or a version with its leading v. The empty text stays empty.
func ParseVersion(text string) (string, error) {
	if text == "" || strings.EqualFold(text, "auto") {
		return strings.ToLower(text), nil
	}
	match := versionForm.FindStringSubmatch(text)
	if match == nil {
		return "", errors.New("expected auto or a full version such as v1.34.3, with or without @sha256:DIGEST")
	}
	return "v" + match[1], nil
}

// Flagged says which of a host's settings come from the command line: from -e, or from a flag such as --mode.
type Flagged struct {
	State   bool
	Mode    bool
	Version bool
	Patches bool
	Config  json.RawMessage // that part of the host's configuration

	// These are what the host had before --proxy-version and --set, if it has either.
	BeatenVersion Setting
	BeatenConfig  json.RawMessage
}

// WithFlags returns the host with the flags in the place of its variables. Its other settings stay.
func (inv *Inventory) WithFlags(host Host, flags FromFlags) (Host, error) {
	host.Flagged = Flagged{
		State:   inv.IsExtra("kube_proxy_state"),
		Mode:    inv.IsExtra("kube_proxy_mode") || flags.Mode != "",
		Version: inv.IsExtra("kube_proxy_version") || flags.Version != "",
		Patches: inv.IsExtra("kube_proxy_patches"),
	}
	if len(flags.Configs) > 0 {
		host.Flagged.BeatenConfig = host.Config
	}
	if flags.Version != "" {
		host.Flagged.BeatenVersion = host.Version
		host.Version = Setting{Value: flags.Version, Variable: "--proxy-version"}
	}
	if flags.Mode != "" || inv.IsExtra(configVariable) {
		variables, err := inv.Reader(cmp.Or(inv.bindings[host.Name].variablesOf, host.Name))
		if err != nil {
			return Host{}, err
		}
		r := reader{variables}
		host.Flagged.Config = r.extraConfig(inv)
		if flags.Mode != "" {
			host.Mode = Setting{Value: flags.Mode, Variable: "--mode"}
			host.ModeConfig = r.modeConfig(flags.Mode)
		}
		if r.Err != nil {
			return Host{}, r.Err
		}
	}
	return host.withSettings(flags.Configs)
}

const configVariable = "kube_proxy_config"

// extraConfig is the kube_proxy_config of -e, which is the strongest definition if there is one.
func (r reader) extraConfig(inv *Inventory) json.RawMessage {
	definitions := r.Every(configVariable)
	if !inv.IsExtra(configVariable) || len(definitions) == 0 {
		return nil
	}
	strongest := definitions[len(definitions)-1]
	return r.asJSON(strongest, r.Structured(strongest))
}

// SetFlag is the ConfigSource of what --set adds.
const SetFlag = "--set"

// ConfigName says where the operator has written the host's configuration.
func (h Host) ConfigName() string {
	switch {
	case !strings.HasSuffix(h.ConfigSource, SetFlag):
		return configVariable
	case len(h.Flagged.BeatenConfig) == 0:
		return SetFlag
	}
	return SetFlag + " or " + configVariable
}

func (h Host) withSettings(configs []json.RawMessage) (Host, error) {
	for _, config := range configs {
		var errAll, errFlagged error
		h.Config, errAll = mergeJSON(h.Config, config)
		h.Flagged.Config, errFlagged = mergeJSON(h.Flagged.Config, config)
		if err := errors.Join(errAll, errFlagged); err != nil {
			return Host{}, err
		}
	}
	if len(configs) > 0 {
		h.ConfigSource = strings.TrimPrefix(h.ConfigSource+", "+SetFlag, ", ")
	}
	return h, nil
}

// mergeJSON merges as the definitions of kube_proxy_config are merged, so a null stays and later resets its field.
func mergeJSON(weaker, stronger json.RawMessage) (json.RawMessage, error) {
	if len(weaker) == 0 {
		return stronger, nil
	}
	below, errBelow := data.Parse(string(weaker))
	above, errAbove := data.Parse(string(stronger))
	if err := errors.Join(errBelow, errAbove); err != nil {
		return nil, err
	}
	return data.JSON(data.Merge(below, above))
}
