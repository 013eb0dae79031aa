package ansible

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
)

// TestTemplatesMatchAnsible takes each line of a file, where ⏎ is a newline. What fails in Ansible must fail here.
func TestTemplatesMatchAnsible(t *testing.T) {
	lines, err := os.ReadFile("testdata/templates.txt")
	require.NoError(t, err)
	templates := strings.Split(strings.TrimSpace(string(lines)), "\n")
	vars := "port: 22\nflag: yes\nnothing:\nempty: ''\nnested: '<{{ ip }}>'\nbroken: '{{ missing }}'\nmap: {k: [1.50]}\nraw: !unsafe '{{ ip }}'\n" +
		"users: [{name: ann, id: 1}, {name: bo, id: 2}]\n"
	q := question{Sources: []string{"hosts"}}
	for i, template := range templates {
		q.Variables = append(q.Variables, fmt.Sprint("t", i))
		vars += fmt.Sprintf("t%d: %q\n", i, strings.ReplaceAll(template, "⏎", "\n"))
	}
	q.Dir = files{
		"hosts":              "[web]\none.example.com ip=192.0.2.1\ntwo ip=192.0.2.2 rack=r2\n[app:children]\nweb",
		"group_vars/all.yml": vars, "files/secret": " {{ ip }}\n",
	}.write(t)
	want := askAnsible(t, q)[0].Values
	inv, failing := q.load(t), 0
	for i, name := range q.Variables {
		r, err := inv.Reader("one.example.com")
		require.NoError(t, err)
		v := r.Get(name)
		if strings.HasPrefix(want[name], "Ansible failed") {
			failing++
			assert.Error(t, r.Err, "%s\n%s", templates[i], want[name])
		} else if assert.NoError(t, r.Err, templates[i]) {
			assert.Equal(t, want[name], jinja.Text(v.Value), templates[i])
		}
	}
	assert.Equal(t, 9, failing, "the templates that are meant to fail")
}

func TestConstructedMatchesAnsible(t *testing.T) {
	const (
		ini = "loose\n[web]\nw1 ip=10.0.0.1 zone=eu-1 tags=\"['a b', '']\" n=1\nw2 ip=10.0.0.2 zone='' labels=\"{'pool': 'gpu', 'bare': ''}\"\n" +
			"[db]\nd1\n[db:vars]\nzone=us\n[app:children]\ndb\n[app:vars]\nzone=app\ntier=back\n[all:vars]\nfrom_all=1\n"
		yaml  = "all:\n  vars: {from_all: 1}\n  hosts: {top: {zone: '9'}}\n  children:\n    web:\n      hosts: {w1: {ip: 10.0.0.1, n: 1, zone: '{{ ip }}'}}\n"
		rules = `plugin: ansible.builtin.constructed
compose:
  ansible_host: ip | regex_replace('^10\.', '192.')
  kept: n
  sum: n + 1
  literal: 22
  list: "[inventory_hostname, zone]"
  test: "'web' in group_names"
  chained: ansible_host
  seen: from_all
  files: from_file
  looked: lookup('env', 'FROM_ENV')
  magic: groups.all
groups:
  kube-node: inventory_hostname.startswith('w')
  composed: ansible_host is defined and ansible_host is match('192\\.')
  undefined: nowhere == 1
  mistyped: zone > 1
  later: "'kube_node' in group_names"
  always: true
keyed_groups:
  - {key: zone, prefix: zone, parent_group: zones}
  - {key: zone, separator: "", default_value: nowhere}
  - {key: tags, prefix: tag, default_value: x, parent_group: "of-{{ inventory_hostname }}"}
  - {key: labels, trailing_separator: false}
  - {key: tier | upper, prefix: t, separator: "-"}
  - {key: n + 1, prefix: n}
`
	)
	var questions []question
	for _, hosts := range []string{ini, yaml} {
		for _, more := range []string{"", "leading_separator: false\nuse_vars_plugins: true\n"} {
			questions = append(questions, question{Sources: []string{"inv"}, Limits: []string{"zones:&kube_node"}, Dir: files{
				"inv/01-hosts": hosts, "inv/02-constructed.yml": rules + more, "inv/03-late": "late zone=z",
				"inv/group_vars/web.yml": "from_file: w", "inv/group_vars/kube_node.yml": "kube_proxy_state: static",
			}.write(t)})
		}
	}
	for i, want := range askAnsible(t, questions...) {
		inv := questions[i].load(t)
		assert.Equal(t, exactly(t, string(want.List)), exactly(t, mustList(t, inv)), "inventory %d", i)
		got, err := inv.Select(questions[i].Limits[0])
		require.NoError(t, err)
		assert.Equal(t, want.Hosts[0], got)
	}
}

func TestConstructedNeverGuesses(t *testing.T) {
	load := func(rules string) (*Inventory, error) {
		return files{"inv/hosts.ini": "w1 n=1", "inv/more.yml": "plugin: constructed\n" + rules}.load(t, Options{Sources: []string{"inv"}})
	}
	for rules, want := range map[string]string{
		"groups: {a: n | ipaddr}":          `inv/more.yml:2: for host w1: the filter "ipaddr" is not supported`,
		"strict: true\ncompose: {a: gone}": `inv/more.yml:3: for host w1: "gone" is not defined`,
		"keyed_groups: [{key: n}]":         `the key is a number, which names no group; add "| string"`,
		"keyed_groups: [n]":                "item 1 of keyed_groups must be a mapping with a key",
		"groups: [a]":                      "inv/more.yml:2: groups must be a mapping, not a list",
	} {
		_, err := load(rules)
		assert.ErrorContains(t, err, want)
	}
	inv, err := load("groups: {one: n == 1}")
	require.NoError(t, err)
	assert.Equal(t, []string{"w1"}, inv.Members("one"), "it follows *.ini files, which are read last")
	assert.Empty(t, inv.Warnings())

	inv = files{"inv/hosts": "w1", "inv/constructed.yml": "plugin: constructed"}.mustLoad(t, Options{Sources: []string{"inv"}})
	assert.Equal(t, []string{"inv/constructed.yml has no effect, as in Ansible: it sees only the hosts of the sources before it; give it a later name"}, inv.Warnings())

	_, err = files{"my inv/a": "w1", "my inv/b.yml": "plugin: aws_ec2"}.load(t, Options{Sources: []string{"my inv"}})
	assert.ErrorContains(t, err, "ansible-inventory -i 'my inv' --list", "the advice keeps the other files' hosts")
}
