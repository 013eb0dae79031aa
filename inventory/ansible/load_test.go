package ansible

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestMistakesAreRefusedWithFileAndLine(t *testing.T) {
	aliases, chain := "all:\n vars:\n  a0: &a0 [x, x]\n", ""
	for i := range 200 {
		aliases += fmt.Sprintf("  a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		chain += fmt.Sprintf("[g%d:children]\ng%d\n", i, i+1)
	}
	for content, want := range map[string]string{
		"[a]\nh pass=my hunter2":                     "hosts:2: word 3 is not name=value",
		"[a]\nh pass='hunter2":                       "hosts:2: the quote ' is not closed",
		"[a b]":                                      "hosts:1: a section is written",
		"h\n[a\nh2":                                  "hosts:2: a section is written",
		"[a:child]":                                  "hosts:1: a section ends in :vars or :children",
		"[web]\n[wbe:vars]\nx=1":                     `hosts:2: the group "wbe" has no section`,
		"[kube_node]\n[a:children]\nkube-node":       `hosts:3: the group "kube-node" has no section; add [kube-node] or [kube-node:children]; did you mean "kube_node"?`,
		"[a]\n[a:vars]\nhunter2":                     "hosts:3: [a:vars] takes name=value",
		"[a:children]\nb\n[b:children]\na":           "hosts:4: groups contain each other in a cycle: a > b > a",
		"[a:children]\nall":                          "cycle: all > a > all",
		"[a]\n[a:vars]\nansible_group_priority=high": "hosts:3: ansible_group_priority must be a whole number",
		"h[9:1]":                                        `hosts:1: host "h[9:1]": the range ends before it begins`,
		"h[0:9223372036854775807]":                      "more than 100000 hosts",
		"h[1:999][1:999]":                               "more than 100000 hosts",
		"a[1:60000]\nb[1:60000]":                        "hosts:2: the inventory has more than 100000 hosts",
		"h\nh\x1b[1:2]":                                 "hosts:2: a host name needs",
		"h\ncaf\xe9":                                    "hosts:2: a host name needs 1 to 1024 characters of UTF-8",
		chain + "[g200]":                                "groups are nested more than 100 deep",
		"all:\n  hosts:\n\tw1:":                         "hosts:3: invalid YAML: indent with spaces, not tabs",
		"all:\n  vars:\n    a:\u00a01\n    b: 2":        "hosts:3: invalid YAML: replace the no-break space",
		"all:\n  hosts:\n    a:\n   b:":                 "hosts:2: invalid YAML: did not find expected key in the block that starts here",
		"all:\n  hosts:\n  - a":                         "hosts:2: hosts of group \"all\" must be a mapping, not a list",
		"all:\n  hosts:\n    a: 192.0.2.1":              `hosts:3: the variables of host "a" must be a mapping`,
		"all:\n  hosts:\n    010:":                      "hosts:3: YAML does not read this host name as text",
		"all:\n  hosts:\n    a\n    b":                  `hosts:2: hosts of group "all" needs a colon after each name`,
		"all:\n  vars:\n    a: {{ b }}":                 "hosts:3: a key cannot be a mapping; if the value starts with {{, put it in quotes",
		"all:\n  vars:\n    a: *hunter2":                "hosts:3: invalid YAML: this alias has no anchor",
		"all:\n  vars:\n    a: !hunter2":                "hosts:3: unknown YAML tag",
		"all: &a\n  children: {b: *a}":                  "hosts:2: the alias *a is inside its own anchor",
		"all:\n---\nall:":                               "hosts:2: a second YAML document",
		"{\"all\": {\n\"hosts\": {\"a\": 1 \"b\": 2}}}": "hosts:2: invalid JSON",
		"- hosts: all":                                  "expected a YAML mapping",
		"plugin: aws_ec2":                               "ansible-inventory -i hosts --list --export --yaml",
		"all: " + strings.Repeat("[", 200) + strings.Repeat("]", 200): "nested more than 100 deep",
		"all: [" + strings.Repeat("1,", 5_100_000) + "]":              "hosts: the file holds more than 5000000 values",
		"h a=[" + strings.Repeat("1,", 5_100_000) + "]":               "hosts: the file holds more than 5000000 values",
		aliases:                                "more than 5000000 values",
		"#!/bin/sh\necho no token >&2; exit 3": `running hosts --list: exit status 3: "no token"`,
		"#!/bin/sh\nexec yes":                  "its output is larger than the limit of 32 MiB",
		"#!/bin/sh\necho '{\"a\": [1]}'":       `hosts: "hosts" in "a" must be a list of names`,
	} {
		_, err := files{"hosts": content}.load(t, Options{})
		if assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestBadSourcesAndOptions(t *testing.T) {
	tree := files{
		"hosts": "h", "dir/a": "h", "dir/b.yml": "all: [", "vars/hosts": "h", "vars/group_vars/all": "a=1", "huge": "",
		"fenced.yml": "```yaml\nall:\n```",
	}
	for want, o := range map[string]Options{
		"remove the Markdown fence":     {Sources: []string{"fenced.yml"}},
		"add a comma":                   {Sources: []string{"node1"}},
		"a range works only in":         {Sources: []string{"n[1:2],"}},
		"dir/b.yml:":                    {Sources: []string{"dir"}},
		"vars/group_vars/all: expected": {Sources: []string{"vars/hosts"}},
		"-e: word 2 is no assignment":   {ExtraVars: []string{"a=b c"}},
		"gone.yml: no such file":        {ExtraVars: []string{"@gone.yml"}},
		"ANSIBLE_FORKS must be":         {Getenv: environment(map[string]string{"ANSIBLE_FORKS": "many"})},
	} {
		_, err := tree.load(t, o)
		assert.ErrorContains(t, err, want)
	}
	require.NoError(t, os.Truncate("huge", maxFileSize+1))
	_, err := Load(t.Context(), Options{Sources: []string{"huge"}, Getenv: environment(nil)}, Play{})
	assert.EqualError(t, err, "huge: larger than the limit of 32 MiB")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const ini, yaml = "[web]\nw1 a=1\n", "web:\n  hosts:\n    w1: {a: 1}\n"
	want := mustList(t, files{"hosts": ini}.mustLoad(t, Options{}))
	for _, clean := range []string{ini, yaml, `{"web": {"hosts": {"w1": {"a": 1}}}}`} {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		for _, saved := range []string{
			"\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
			"\n# caf\xe9\n\n" + clean, strings.ReplaceAll(clean, "\n", "  \n\n"), strings.TrimSpace(clean),
		} {
			assert.Equal(t, want, mustList(t, files{"hosts": saved}.mustLoad(t, Options{})), "%q", saved)
		}
	}
	require.NoError(t, os.Chmod("hosts", 0o700))
	inv, err := Load(t.Context(), Options{Sources: []string{"hosts"}, Getenv: environment(nil)}, Play{})
	require.NoError(t, err, "an executable bit does not make a script")
	assert.Equal(t, want, mustList(t, inv))
}

func TestDirectories(t *testing.T) {
	hosts := func(tree files) ([]string, []string) {
		inv := tree.mustLoad(t, Options{Sources: []string{"inv"}})
		names, err := inv.Select("")
		require.NoError(t, err)
		return names, inv.Warnings()
	}
	names, warnings := hosts(files{"inv/inventory.ini": "a", "inv/credentials/key.creds": "0123abcd", "inv/patches/p.yaml": "kind: Pod"})
	assert.Equal(t, []string{"a"}, names, "*.ini is read when there is nothing else; what kubespray leaves behind is not")
	assert.Len(t, warnings, 1)

	names, warnings = hosts(files{"inv/inventory.ini": "a", "inv/sub/b": "b", "inv/main.tf": "resource x {", "inv/old/c": "c", "ansible.cfg": "[inventory]\nignore_patterns = ^old"})
	assert.Equal(t, []string{"b"}, names)
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "inv/inventory.ini is skipped")
	assert.Contains(t, warnings[1], "inv/main.tf:1")
}

func TestAPublicWorkingDirectoryIsNotTrusted(t *testing.T) {
	t.Chdir(files{"inv/hosts": "h", "ansible.cfg": "[defaults]\nremote_port=1", "group_vars/all": "ansible_user: planted"}.write(t))
	require.NoError(t, os.Chmod(".", 0o777))
	inv, err := Load(t.Context(), Options{Sources: []string{"inv/hosts"}, Getenv: environment(nil)}, Play{})
	require.NoError(t, err)
	login := mustConnection(t, inv, "h")
	assert.Zero(t, login.User)
	assert.Zero(t, login.Port)
	assert.Len(t, inv.Warnings(), 2)
}

func TestSelect(t *testing.T) {
	inv := files{"hosts": "[web]\nw2\nw1\n[db]\nd1\n[all]\nloose", "retry": "\ufeffd1\r\n\r\nw2\r\n", "empty": "\n"}.mustLoad(t, Options{})
	assert.Equal(t, []string{"all", "db", "ungrouped", "web"}, inv.Groups())
	for pattern, want := range map[string][]string{"": {"loose", "w2", "w1", "d1"}, "d1,w1": {"w1", "d1"}, "@retry": {"w2", "d1"}, "@retry:!db": {"w2"}} {
		got, err := inv.Select(pattern)
		assert.NoError(t, err)
		assert.Equal(t, want, got, pattern)
	}
	for pattern, want := range map[string]string{
		"wex": `no host or group matches "wex"; did you mean "web"?`, "web:&db": "it leaves no host", "web[5]": "web has only 2 hosts",
		"~(": "missing closing )", "@empty": "names no host", " ": "names no host", "@gone": "gone: no such file", "web,!": "a name must follow",
	} {
		_, err := inv.Select(pattern)
		assert.ErrorContains(t, err, want)
	}
	_, err := files{"hosts": "# nothing yet"}.mustLoad(t, Options{}).Select("")
	assert.EqualError(t, err, "the inventory hosts has no hosts")
}
