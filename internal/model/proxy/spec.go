// Package proxy models one kube-proxy, whatever its form and node, and converts
// it between a DaemonSet and a static pod. It does no I/O.
package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/jsontree"
	"github.com/kpmigrate/kpmigrate/internal/base/text"
)

const (
	// ownPrefix marks labels and annotations that are our bookkeeping, not part of a proxy.
	ownPrefix = "kpmigrate.io/"
	// SpecAnnotation holds the ID of the Spec that a static pod was made from.
	SpecAnnotation = ownPrefix + "spec"

	namespace     = "kube-system"
	priorityClass = "system-node-critical"
	formatVersion = 1
)

// Spec is one proxy: a pod template without placement, and the contents of the
// ConfigMaps and Secrets that it uses. It is immutable. The zero Spec is no
// proxy and has the ID "".
type Spec struct {
	template []byte // JSON, so that fields unknown to our types survive
	sources  sources
	id       string
	account  string
	settings Settings
}

// ID is a content hash that equal proxies share. It ignores API defaulting,
// placement, the names of ConfigMaps and Secrets, the formatting of the
// configuration, our own labels and annotations, and pod fields unknown to our
// types, which an API server may drop.
func (s Spec) ID() string { return s.id }

// ServiceAccount is the account that the proxy's DaemonSet pods run as, or "" for the default one.
func (s Spec) ServiceAccount() string { return s.account }

// FromDaemonSet reads a DaemonSet. data holds the contents of its References;
// only optional ones may be missing.
func FromDaemonSet(daemonSetJSON []byte, data map[Reference]map[string][]byte) (Spec, error) {
	raw, err := toJSON(daemonSetJSON)
	if err != nil {
		return Spec{}, fmt.Errorf("read the DaemonSet: %w", err)
	}
	var daemonSet struct {
		Spec struct{ Template json.RawMessage }
	}
	if err := json.Unmarshal(raw, &daemonSet); err != nil {
		return Spec{}, fmt.Errorf("read the DaemonSet: %w", err)
	}
	d, err := newDraft(daemonSet.Spec.Template, data)
	if err != nil {
		return Spec{}, err
	}
	return d.seal()
}

// Objects is what a DaemonSet of our own in kube-system is made of.
type Objects struct {
	Template            []byte                       // pod template JSON
	ConfigMaps, Secrets map[string]map[string][]byte // by object name
}

// Objects gives the proxy its own copies of its ConfigMaps and Secrets, named after its ID.
func (s Spec) Objects() (Objects, error) {
	d, err := s.draft()
	if err != nil {
		return Objects{}, err
	}
	digests, err := d.sourceDigests()
	if err != nil {
		return Objects{}, err
	}
	// Numbering by content keeps the names independent of the original ones.
	order := slices.Compact(slices.Sorted(maps.Values(digests)))
	out := Objects{ConfigMaps: map[string]map[string][]byte{}, Secrets: map[string]map[string][]byte{}}
	byKind := map[string]map[string]map[string][]byte{kindConfigMap: out.ConfigMaps, kindSecret: out.Secrets}
	for _, u := range uses(&d.pod.Spec) {
		ref := u.reference()
		*u.name = fmt.Sprintf("kube-proxy-%s-%d", s.id, slices.Index(order, digests[ref]))
		byKind[ref.Kind][*u.name] = d.sources[ref]
	}
	out.Template, err = d.encode()
	return out, err
}

type storedSpec struct {
	Version  int             `json:"version"`
	Template json.RawMessage `json:"template"`
	Sources  []storedSource  `json:"sources,omitempty"`
}

type storedSource struct {
	Kind string            `json:"kind"`
	Name string            `json:"name"`
	Data map[string][]byte `json:"data"`
}

// MarshalJSON writes the versioned form, which includes Secret data. The zero Spec is null.
func (s Spec) MarshalJSON() ([]byte, error) {
	if s.template == nil {
		return []byte("null"), nil
	}
	stored := storedSpec{Version: formatVersion, Template: s.template}
	for _, ref := range slices.SortedFunc(maps.Keys(s.sources), Reference.compare) {
		stored.Sources = append(stored.Sources, storedSource{ref.Kind, ref.Name, s.sources[ref]})
	}
	return json.Marshal(stored)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (s *Spec) UnmarshalJSON(raw []byte) error {
	if string(raw) == "null" {
		return nil
	}
	var stored storedSpec
	err := json.Unmarshal(raw, &stored) // fills in Version even if a newer format has other shapes
	switch {
	case stored.Version > formatVersion:
		return fmt.Errorf("the stored proxy has format version %d, and this kpmigrate reads up to %d: use a newer kpmigrate", stored.Version, formatVersion)
	case err != nil:
		return fmt.Errorf("read the stored proxy: %w", err)
	case stored.Version < 1:
		return errors.New("read the stored proxy: it has no format version")
	}
	data := sources{}
	for _, source := range stored.Sources {
		data[Reference{source.Kind, source.Name}] = source.Data
	}
	d, err := newDraft(stored.Template, data)
	if err == nil {
		*s, err = d.seal()
	}
	if err != nil {
		return fmt.Errorf("read the stored proxy: %w", err)
	}
	return nil
}

// String keeps a Spec's secrets out of anything that formats it.
func (s Spec) String() string { return "kube-proxy " + s.id }

// draft is a Spec being edited, through Go types. encode puts back the fields that those lack.
type draft struct {
	pod      corev1.PodTemplateSpec
	sources  sources
	original object
	known    object // the part of original that our types understand
}

func (s Spec) draft() (*draft, error) {
	if s.template == nil {
		return nil, errors.New("there is no proxy to start from")
	}
	return newDraft(s.template, s.sources)
}

func newDraft(template []byte, data sources) (*draft, error) {
	d := &draft{sources: sources{}}
	var err error
	d.original, err = decodeObject(template)
	if err != nil {
		return nil, fmt.Errorf("read the pod template: %w", err)
	}
	if err := decodeTyped(template, &d.pod); err != nil {
		return nil, fmt.Errorf("read the pod template: %w", err)
	}
	d.known, err = toObject(d.pod)
	if err != nil {
		return nil, err
	}
	dropMisplaced(d.original)
	for _, u := range uses(&d.pod.Spec) {
		ref := u.reference()
		content, found := data[ref]
		if !found && !u.optional {
			return nil, fmt.Errorf("the pod uses %s, which was not found in %s", ref, namespace)
		}
		d.sources[ref] = map[string][]byte{}
		for key, value := range content {
			d.sources[ref][key] = append([]byte{}, value...)
		}
	}
	return d, nil
}

func (d *draft) object() (object, error) {
	edited, err := toObject(d.pod)
	jsontree.Graft(edited, d.original, d.known)
	return edited, err
}

func (d *draft) encode() ([]byte, error) {
	edited, err := d.object()
	if err != nil {
		return nil, err
	}
	return json.Marshal(edited)
}

// seal checks that the draft is a proxy that we understand, and freezes it.
func (d *draft) seal() (Spec, error) {
	settings, err := d.settings()
	if err != nil {
		return Spec{}, err
	}
	d.dropIncidentals()
	s := Spec{
		settings: settings,
		account:  cmp.Or(d.pod.Spec.ServiceAccountName, d.pod.Spec.DeprecatedServiceAccount),
		sources:  sources{},
	}
	for _, ref := range References(&d.pod.Spec) {
		s.sources[ref] = d.sources[ref]
	}
	s.template, err = d.encode()
	if err != nil {
		return Spec{}, err
	}
	identity, err := d.identity()
	if err != nil {
		return Spec{}, err
	}
	s.id = digest(identity)
	return s, nil
}

// toJSON reads YAML or JSON as editors save it.
func toJSON(raw []byte) ([]byte, error) {
	if len(raw) > maxDocument {
		return nil, fmt.Errorf("it is larger than %d MiB", maxDocument>>20)
	}
	raw = []byte(text.Decode(raw))
	if json.Valid(raw) {
		return raw, nil
	}
	return yamlToJSON(raw)
}
