package ansible

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Limits on the templates behind one host's variables.
const (
	maxReferenceDepth = 50
	maxEvaluated      = 500_000 // values
)

// evaluation is the state of resolving one host, shared with the other hosts that its templates read.
type evaluation struct {
	active    []reference
	spent     int
	decrypted bool // what is being read came from a vault, so no message may show it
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
	evaluation *evaluation
}

func (inv *Inventory) newScope(h *host, e *evaluation) *scope {
	return &scope{inv: inv, host: h, layers: inv.layersOf(h, h.playGroups), evaluation: e}
}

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
	e.decrypted = e.decrypted || s.inv.secrets.isEncrypted(v.at.file)

	if err := e.spend(v.Value); err != nil {
		return nil, err
	}
	return data.MapText(v.Value, s.evaluateText)
}

func (e *evaluation) spend(v data.Value) error {
	if e.spent += data.Size(v, maxEvaluated); e.spent > maxEvaluated {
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
	value, err := jinja.Render(template, jinja.Env{Variables: s.lookUp, Getenv: s.inv.options.Getenv})
	if err != nil {
		return nil, err
	}
	return value, s.evaluation.spend(value)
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
		return absolute(s.inv.playbookDir()), true
	case "group_names":
		return textList(slices.Sorted(slices.Values(groupNames(s.host.playGroups)))), true
	case "groups":
		return jinja.Object(s.inv.membersOf), true
	case "hostvars":
		return jinja.Object(s.variablesOf), true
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
	return jinja.Object(s.inv.newScope(h, s.evaluation).lookUp), nil
}

func (inv *Inventory) membersOf(name string) (data.Value, error) {
	if inv.groups[name] == nil && inv.playGroups[name] == nil {
		return nil, &jinja.Undefined{Name: "groups['" + name + "']"}
	}
	return inv.groupMembers.Get(name, func() data.Value { return textList(inv.Members(name)) }), nil
}

func textList(texts []string) []data.Value {
	list := make([]data.Value, len(texts))
	for i, text := range texts {
		list[i] = text
	}
	return list
}
