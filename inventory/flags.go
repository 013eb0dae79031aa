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

// WithFlags returns the host with the flags in the place of its variables. Its other settings stay.
func (inv *Inventory) WithFlags(host Host, flags FromFlags) (Host, error) {
	if flags.Version != "" {
		host.Version = Setting{Value: flags.Version, Variable: "--proxy-version"}
	}
	for _, config := range flags.Configs {
		merged, err := mergeJSON(host.Config, config)
		if err != nil {
			return Host{}, err
		}
		host.Config = merged
	}
	if len(flags.Configs) > 0 {
		host.ConfigSource = strings.TrimPrefix(host.ConfigSource+", --set", ", ")
	}
	if flags.Mode == "" {
		return host, nil
	}
	variables, err := inv.Reader(cmp.Or(inv.bindings[host.Name].variablesOf, host.Name))
	if err != nil {
		return Host{}, err
	}
	host.Mode = Setting{Value: flags.Mode, Variable: "--mode"}
	host.ModeConfig = reader{variables}.modeConfig(flags.Mode)
	return host, variables.Err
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
