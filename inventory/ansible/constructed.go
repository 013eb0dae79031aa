package ansible

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// constructed is a file for Ansible's plugin of that name, which makes variables and groups for the hosts that the
// sources before it have named.
type constructed struct {
	inv      *Inventory
	at       place
	settings *data.Map
	varsDirs []*varsDir // with use_vars_plugins
}

var constructedKinds = map[string]data.Value{"compose": &data.Map{}, "groups": &data.Map{}, "keyed_groups": []data.Value{}}

func (inv *Inventory) readConstructed(ctx context.Context, settings *data.Map, at place) error {
	c := &constructed{inv: inv, at: at, settings: settings}
	known := []string{"plugin", "compose", "groups", "keyed_groups", "strict", "leading_separator", "use_vars_plugins", "use_extra_vars"}
	for _, e := range settings.Entries() {
		if want, has := constructedKinds[e.Key]; has && e.Value != nil && data.Kind(e.Value) != data.Kind(want) {
			return at.onLine(e.Line).errorf("%s must be %s, not %s", e.Key, data.Kind(want), data.Kind(e.Value))
		}
		if !slices.Contains(known, e.Key) {
			inv.warnings.add("%s: %q has no effect%s", at.onLine(e.Line), e.Key, text.Suggest(e.Key, known...))
		}
	}
	inv.constructed[at.file] = len(inv.hosts) > 0
	if err := inv.measureAll(); err != nil {
		return err
	}
	if c.is("use_vars_plugins", false) {
		for _, h := range inv.hostOrder {
			h.playGroups = inv.ranked(h.direct)
		}
		var err error
		c.varsDirs, err = inv.readVarsIn(ctx, inv.sourceDirs)
		if err != nil {
			return err
		}
	}
	for _, h := range inv.hostOrder {
		for _, step := range []func(*host) error{c.compose, c.addGroups} {
			if err := step(h); err != nil {
				return err
			}
		}
	}
	return nil
}

func get(m *data.Map, key string) data.Value {
	v, _ := m.Get(key)
	return v
}

func (c *constructed) is(name string, fallback bool) bool {
	if value, isSet := data.Bool(get(c.settings, name)); isSet {
		return value
	}
	return fallback
}

func (c *constructed) entries(name string) []data.Entry {
	m, _ := get(c.settings, name).(*data.Map)
	return m.Entries()
}

// scope sees what Ansible's plugin does. Groups are not yet hung under all, so all's variables reach only the hosts that
// a source has put there.
func (c *constructed) scope(h *host, withExtra bool) *scope {
	h.playGroups = c.inv.ranked(h.direct)
	groups := h.playGroups
	if slices.Contains(reachable(h.direct, func(from *group) []*group { return from.parents }), c.inv.all) {
		groups = append([]*group{c.inv.all}, groups...)
	}
	var stack layers
	for _, g := range groups {
		stack = append(stack, g.vars)
	}
	for _, dir := range c.varsDirs {
		for _, g := range groups {
			stack = append(stack, dir.groups[g.name])
		}
	}
	stack = append(stack, h.vars)
	for _, dir := range c.varsDirs {
		stack = append(stack, dir.hosts[h.name])
	}
	if withExtra && c.is("use_extra_vars", false) {
		stack = append(stack, c.inv.extra)
	}
	e := &evaluation{constructing: true, meter: c.inv.budget.Meter()}
	return &scope{inv: c.inv, host: h, layers: stack, groupNames: sortedNames(h.playGroups), evaluation: e}
}

// render reports false for a template that fails for this host, which Ansible passes over unless it is strict. One that
// only we cannot evaluate is always an error, since the host could end up in other groups than under Ansible.
func (c *constructed) render(s *scope, template string, line int, lookups bool) (data.Value, bool, error) {
	env := s.env()
	env.NoLookups = !lookups
	v, err := env.Meter.Measure(func() (data.Value, error) { return jinja.Render(template, env) })
	if err != nil && (c.is("strict", false) || !jinja.FailsInAnsible(err)) {
		return nil, false, c.at.onLine(line).errorf("for host %s: %w", s.host.name, s.evaluation.discreet(err, template))
	}
	return v, err == nil, nil
}

var (
	oneName           = regexp.MustCompile(`^\s*[A-Za-z_]\w*\s*$`)
	unsafeInGroupName = regexp.MustCompile(`^\pN|[^\pL\pN_]`)
)

// value evaluates an expression. Ansible makes text of a number or of null, unless the expression is just a name.
func (c *constructed) value(s *scope, e data.Entry) (data.Value, bool, error) {
	expression := jinja.Text(e.Value)
	v, ok, err := c.render(s, "{{"+expression+" }}", e.Line, false)
	if n, isNumber := v.(json.Number); (isNumber || v == nil) && !oneName.MatchString(expression) {
		v = string(n)
	}
	return v, ok, err
}

func (c *constructed) compose(h *host) error {
	s := c.scope(h, true)
	var made []*Variable // no expression sees another's result
	for _, e := range c.entries("compose") {
		v, ok, err := c.value(s, e)
		if err != nil {
			return err
		}
		if !ok {
			continue
		}
		v, _ = data.MapText(v, func(v data.Value) (data.Value, error) {
			if s, _ := v.(string); jinja.IsTemplate(s) {
				return data.Unsafe(s), nil
			}
			return v, nil
		})
		at := c.at.onLine(e.Line)
		at.secret = s.evaluation.decrypted
		at.environment = s.evaluation.readEnvironment
		made = append(made, &Variable{name: e.Key, Value: v, at: at})
	}
	for _, v := range made {
		h.vars.set(v.name, v.Value, v.at)
		if err := c.inv.spend(v.at); err != nil {
			return err
		}
	}
	return nil
}

func (c *constructed) addGroups(h *host) error {
	conditions, keys := c.scope(h, false), c.scope(h, true)
	for _, e := range c.entries("groups") {
		holds, _, err := c.render(conditions, "{% if "+jinja.Text(e.Value)+" %}True{% endif %}", e.Line, true)
		if holds == true {
			err = c.join(h, e.Key, "", e.Line)
		}
		if err != nil {
			return err
		}
	}
	keyed, _ := get(c.settings, "keyed_groups").([]data.Value)
	for i, item := range keyed {
		entry, _ := item.(*data.Map)
		at := slices.IndexFunc(entry.Entries(), func(e data.Entry) bool { return e.Key == "key" })
		if at < 0 {
			return c.at.errorf("item %d of keyed_groups must be a mapping with a key", i+1)
		}
		if err := c.addKeyedGroups(keys, entry, entry.Entries()[at]); err != nil {
			return err
		}
	}
	return nil
}

func (c *constructed) addKeyedGroups(s *scope, entry *data.Map, key data.Entry) error {
	at := c.at.onLine(key.Line)
	option := func(name, fallback string) string {
		if v := get(entry, name); v != nil {
			return jinja.Text(v)
		}
		return fallback
	}
	hasDefault := get(entry, "default_value") != nil
	if hasDefault && get(entry, "trailing_separator") != nil {
		return at.errorf("default_value and trailing_separator exclude each other")
	}
	v, ok, err := c.value(s, key)
	if !ok {
		return err
	}
	prefix, separator := option("prefix", ""), option("separator", "_")
	orDefault := func(v data.Value) string {
		if v == "" {
			return option("default_value", "")
		}
		return jinja.Text(v)
	}
	var names []string
	switch v := v.(type) {
	case []data.Value:
		for _, item := range v {
			names = append(names, orDefault(item))
		}
	case *data.Map:
		for _, e := range v.Entries() {
			name := e.Key + separator + orDefault(e.Value)
			if e.Value == "" && get(entry, "trailing_separator") == false {
				name = e.Key
			}
			names = append(names, name)
		}
	default:
		switch _, isText := v.(string); {
		case isText && (v != "" || hasDefault):
			names = []string{orDefault(v)}
		case data.Truthy(v):
			return at.errorf("for host %s, the key is %s, which names no group; add \"| string\"", s.host.name, data.Kind(v))
		case c.is("strict", false):
			return at.errorf("for host %s, the key is empty; set default_value, or strict: false", s.host.name)
		}
	}
	if prefix != "" || c.is("leading_separator", true) {
		prefix += separator
	}
	for _, name := range names {
		parent, ok, err := c.render(s, option("parent_group", ""), key.Line, true)
		if !ok {
			return err
		}
		if err := c.join(s.host, prefix+name, jinja.Text(parent), key.Line); err != nil {
			return err
		}
	}
	return nil
}

func (c *constructed) join(h *host, name, parentName string, line int) error {
	at := c.at.onLine(line)
	g, err := c.inv.addGroup(unsafeInGroupName.ReplaceAllString(name, "_"), at)
	if err != nil {
		return err
	}
	if strings.TrimSpace(parentName) != "" {
		parent, err := c.inv.addGroup(unsafeInGroupName.ReplaceAllString(parentName, "_"), at)
		if err != nil {
			return err
		}
		c.inv.addChild(parent, g, at)
	}
	return c.inv.addHost(h.name, "", g, at)
}
