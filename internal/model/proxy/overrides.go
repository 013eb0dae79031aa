package proxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
)

// Overrides are the inventory's wishes. An empty field changes nothing.
type Overrides struct {
	Version, Mode string
	ModeConfigs   []json.RawMessage // like Config, but they go with Mode, and the last one wins
	Config        json.RawMessage   // a partial KubeProxyConfiguration
	ConfigName    string            // what an error calls Config, if not kube_proxy_config
	Patches       []json.RawMessage // to the pod: an object is a strategic merge patch, a list a JSON patch
	// Data holds the contents of PatchReferences(Patches).
	Data map[Reference]map[string][]byte
}

// With applies the patches, then the version, the mode and the configuration.
// Applying the same overrides to the result changes nothing.
func (s Spec) With(o Overrides) (Spec, error) {
	d, err := s.draft()
	if err != nil {
		return Spec{}, err
	}
	record := readPatchRecord(d)
	if len(o.Patches) > 0 && record.Result != patchResult(s, o) {
		d, err = d.patched(o, &record)
		if err != nil {
			return Spec{}, fmt.Errorf("kube_proxy_patches: %w", err)
		}
	}
	for _, step := range []struct {
		variable string
		apply    func(*process, Overrides) error
	}{
		{"kube_proxy_version", func(p *process, o Overrides) error { return p.overrideVersion(o, s.settings) }},
		{"kube_proxy_mode", (*process).overrideMode},
		{cmp.Or(o.ConfigName, "kube_proxy_config"), (*process).overrideConfig},
	} {
		p, err := d.process()
		if err != nil {
			return Spec{}, err
		}
		if err := step.apply(p, o); err != nil {
			return Spec{}, fmt.Errorf("%s: %w", step.variable, err)
		}
	}
	out, err := d.seal()
	switch {
	case err != nil:
		return Spec{}, err
	case out.id == s.id:
		return s, nil
	case len(o.Patches) == 0:
		return out, nil
	}
	record.Result = patchResult(out, o)
	record.write(d)
	return d.seal()
}

// overrideVersion also gives the new image to the pod's other containers that had the old one, such as an init container
// that runs kube-proxy --init-only (kubeadm#2948). It states the mode, since the new version's default may be another.
func (p *process) overrideVersion(o Overrides, before Settings) error {
	if o.Version != "" {
		old := p.container.Image
		image, err := retag(old, o.Version)
		if err != nil {
			return err
		}
		for _, container := range containers(&p.draft.pod.Spec) {
			if container.Image == old {
				container.Image = image
			}
		}
	}
	if p.container.Image == before.Image || p.statesMode {
		return nil
	}
	return p.setField("proxy-mode", before.Mode)
}

func (p *process) overrideMode(o Overrides) error {
	if o.Mode == "" || o.Mode == p.effective()["mode"] {
		return nil
	}
	if err := checkModeExists(o.Mode, parseImage(p.container.Image).version()); err != nil {
		return err
	}
	err := p.changeMode(o.Mode)
	for _, config := range o.ModeConfigs {
		err = cmp.Or(err, p.overrideConfig(Overrides{Config: config}))
	}
	return err
}

func (p *process) overrideConfig(o Overrides) error {
	if raw := bytes.TrimSpace(o.Config); len(raw) == 0 || string(raw) == "null" {
		return nil
	}
	wanted, err := decodeObject(o.Config)
	if err != nil {
		return err
	}
	if err := jsontree.CheckFields(configType(), wanted, p.config, ""); err != nil {
		return err
	}
	before := p.effective()
	p.config, err = merged(p.config, wanted)
	if err != nil {
		return err
	}
	var overruled []string // logging flags would win over the file
	for name, field := range loggingFields {
		if jsontree.Lookup(wanted, field) != nil {
			overruled = append(overruled, name)
		}
	}
	after := p.effective(overruled...)
	if maps.Equal(before, after) {
		return nil
	}
	if err := checkChanges(before, after, parseImage(p.container.Image).version()); err != nil {
		return err
	}
	p.remove(overruled...)
	if p.file == nil {
		return p.moveFlagsToFile()
	}
	return p.saveConfig()
}

// merged follows RFC 7386: mappings merge, null removes, anything else replaces.
func merged(config, wanted object) (object, error) {
	document, errDocument := json.Marshal(config)
	patch, errPatch := json.Marshal(wanted)
	result, err := jsonpatch.MergePatch(document, patch)
	if err := errors.Join(errDocument, errPatch, err); err != nil {
		return nil, err
	}
	return decodeObject(result)
}

// moveFlagsToFile gives a proxy configured by flags the file in p.config, since --config would silence them.
func (p *process) moveFlagsToFile() error {
	if _, err := p.flagsAsConfig(); err != nil {
		return fmt.Errorf("the proxy needs a configuration file first, but %w: remove it with kube_proxy_patches", err)
	}
	if p.config["bindAddress"] == HostIP {
		delete(p.config, "bindAddress") // kube-proxy then takes the Node's address, which is the same
	}
	v := meaning(p.config)
	for _, field := range slices.Sorted(maps.Keys(v)) {
		if strings.Contains(v[field], "$(") || v[field] == switchedOff {
			return fmt.Errorf("the proxy needs a configuration file first, and a file cannot say %q for %s: set that field too", v[field], field)
		}
	}
	p.remove(append(slices.Collect(maps.Keys(flagFields)), "healthz-port", "metrics-port")...)
	return p.useConfigFile()
}
