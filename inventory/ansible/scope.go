package ansible

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/vault"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Limits on the templates behind one host's variables.
const (
	maxReferenceDepth = 50
	maxEvaluated      = 500_000 // values
)

// evaluation is the state of resolving one host, shared with the other hosts that its templates read.
type evaluation struct {
	active          []reference
	spent           int
	meter           *jinja.Meter
	constructing    bool // the groups are still being made
	decrypted       bool // what is being read came from a vault, so no message may show it
	readEnvironment bool // what is being read came from lookup('env')
}

type reference struct {
	host *host
	name string
}

// scope evaluates templates with one host's variables.
type scope struct {
	inv        *Inventory
	host       *host
	layers     layers
	groupNames []string
	evaluation *evaluation
}

func (inv *Inventory) newScope(h *host, e *evaluation) *scope {
	return &scope{inv: inv, host: h, layers: inv.layersOf(h, h.playGroups), groupNames: sortedNames(h.playGroups), evaluation: e}
}

func sortedNames(groups []*group) []string { return slices.Sorted(slices.Values(groupNames(groups))) }

// variableError names the variable, reached through templates, in which something went wrong.
type variableError struct {
	variable *Variable
	cause    error
}

func (e *variableError) Error() string {
	return fmt.Sprintf("through %s (%s): %v", e.variable.name, e.variable.at, e.cause)
}

func (e *variableError) Unwrap() error { return e.cause }

// evaluate returns a variable's value with no template and no vault left in it.
func (s *scope) evaluate(v *Variable) (data.Value, error) {
	e := s.evaluation
	if i := slices.Index(e.active, reference{s.host, v.name}); i >= 0 {
		var chain []string
		for _, r := range e.active[i:] {
			chain = append(chain, r.name)
		}
		return nil, fmt.Errorf("variables refer to each other in a loop: %s > %s", strings.Join(chain, " > "), v.name)
	}
	if len(e.active) >= maxReferenceDepth {
		return nil, fmt.Errorf("variables refer to each other more than %d deep", maxReferenceDepth)
	}
	e.active = append(e.active, reference{s.host, v.name})
	defer func() { e.active = e.active[:len(e.active)-1] }()
	e.decrypted = e.decrypted || v.at.secret || s.inv.secrets.isEncrypted(v.at.file)
	e.readEnvironment = e.readEnvironment || v.at.environment

	if err := e.spend(v.Value); err != nil {
		return nil, err
	}
	return data.MapText(v.Value, s.evaluateText)
}

func (e *evaluation) spend(v data.Value) error {
	e.spent += data.Size(v, maxEvaluated)
	if e.spent > maxEvaluated {
		return fmt.Errorf("with its templates expanded, it holds more than %d values", maxEvaluated)
	}
	return nil
}

func (s *scope) evaluateText(written data.Value) (data.Value, error) {
	_, isVault := written.(data.Vaulted)
	s.evaluation.decrypted = s.evaluation.decrypted || isVault
	plain, err := s.inv.secrets.reveal(written)
	template, isTemplate := written.(string)
	if err != nil || !isTemplate {
		return plain, err
	}
	value, err := jinja.Render(template, s.env())
	if err != nil {
		return nil, s.evaluation.discreet(err, template)
	}
	return value, s.evaluation.spend(value)
}

func (s *scope) env() jinja.Env {
	return jinja.Env{Variable: s.lookUp, Getenv: s.getenv, ReadFile: s.readFile, Meter: s.evaluation.meter}
}

func (s *scope) getenv(name string) string {
	s.evaluation.readEnvironment = true
	return s.inv.options.Getenv(name)
}

// readFile serves lookup('file'). What it reads is often a password, so it stays bytes, and no message shows it.
func (s *scope) readFile(name string) (string, error) {
	nameMayBeSecret := s.evaluation.decrypted
	s.evaluation.decrypted = true
	path := s.inv.config.expand(name)
	if !filepath.IsAbs(path) {
		path = filepath.Join(s.inv.playbookDir(), "files", name)
		if !exists(path) {
			path = filepath.Join(s.inv.playbookDir(), name)
		}
	}
	if nameMayBeSecret && !exists(path) {
		return "", errSecretName
	}
	return s.inv.secrets.files.Try(path, func() (string, error) {
		if err := requireRegular(path); err != nil {
			return "", err
		}
		raw, err := readBytes(s.inv.ctx, path)
		if err == nil && vault.IsEncrypted(string(raw)) {
			raw, err = s.inv.secrets.decrypt(string(raw))
		}
		return string(raw), err
	})
}

// lookUp returns a variable for a template.
func (s *scope) lookUp(name string) (data.Value, error) {
	if value, isMagic := s.magic(name); isMagic {
		return value, nil
	}
	v := s.inv.effective(s.layers, name)
	if v == nil && name == "ansible_user" && s.inv.options.User != "" {
		return s.inv.options.User, nil
	}
	if v == nil {
		return nil, &jinja.Undefined{Name: name}
	}
	value, err := s.evaluate(v)
	if _, named := errors.AsType[*variableError](err); err != nil && !named {
		err = &variableError{variable: v, cause: err}
	}
	return value, err
}

// magic returns the variables that Ansible itself defines.
func (s *scope) magic(name string) (data.Value, bool) {
	switch name {
	case "inventory_hostname":
		return s.host.name, true
	case "inventory_hostname_short":
		if _, err := netip.ParseAddr(s.host.name); err == nil {
			return s.host.name, true
		}
		short, _, _ := strings.Cut(s.host.name, ".")
		return short, true
	case "inventory_file":
		return absolute(s.host.source.file), s.host.source.isFile()
	case "inventory_dir":
		return filepath.Dir(absolute(s.host.source.file)), s.host.source.isFile()
	case "playbook_dir":
		return absolute(s.inv.playbookDir()), !s.evaluation.constructing
	case "group_names":
		return data.Texts(s.groupNames), true
	case "groups":
		return &jinja.Object{Keys: s.inv.groupKeys, Get: s.inv.membersOf}, !s.evaluation.constructing
	case "hostvars":
		return &jinja.Object{Keys: func() []string { return hostNames(s.inv.hostOrder) }, Get: s.variablesOf}, !s.evaluation.constructing
	case "omit":
		return nil, true
	}
	return nil, false
}

func (s *scope) variablesOf(name string) (data.Value, error) {
	h := s.inv.hosts[name]
	if h == nil {
		return nil, &jinja.Undefined{Name: "hostvars['" + name + "']"}
	}
	other := s.inv.newScope(h, s.evaluation)
	return &jinja.Object{Keys: other.names, Get: other.lookUp}, nil
}

func (s *scope) names() []string {
	names := []string{"inventory_hostname", "inventory_hostname_short", "group_names"}
	for _, l := range s.layers {
		names = slices.AppendSeq(names, maps.Keys(l))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (inv *Inventory) groupKeys() []string {
	names := groupNames(inv.groupOrder)
	for _, rule := range inv.play.Groups {
		if inv.groups[rule[0]] == nil && inv.playGroups[rule[0]] != nil {
			names = append(names, rule[0])
		}
	}
	return names
}

func (inv *Inventory) membersOf(name string) (data.Value, error) {
	if inv.groups[name] == nil && inv.playGroups[name] == nil {
		return nil, &jinja.Undefined{Name: "groups['" + name + "']"}
	}
	return inv.groupMembers.Get(name, func() data.Value { return data.Texts(inv.Members(name)) }), nil
}
