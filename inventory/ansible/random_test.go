package ansible

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// generator makes random inventories that Ansible accepts. It draws from few names, so that they often collide.
type generator struct{ *rand.Rand }

func newGenerator(seed int) generator { return generator{rand.New(rand.NewPCG(uint64(seed), 1))} }

func (g generator) pick(items ...string) string { return items[g.IntN(len(items))] }

func (g generator) some(most int, items ...string) []string {
	items = slices.Clone(items)
	g.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items[:g.IntN(min(most, len(items))+1)]
}

// someGroups are in an order in which a group may only contain later ones.
func someGroups() []string {
	return []string{"all", "site", "k8s_cluster", "kube-node", "Zone_B", "zone.a", "etcd", "bastion", "edge"}
}

func (g generator) hosts() []string {
	return g.some(4, "n1", "n2", "n3", "n[1:4]", "n2:2222", "db[08:11]", "db[01:09:4].example.com:22", "rack[a:c]-[1:2]",
		"192.0.2.7", "192.0.2.[6:8]:2200", "2001:db8::1", "[2001:db8::2]:2022", "[2001:db8::[a:c]]:22", "bastion",
		"under_score", "odd_:22", "w[:2]", "x[y:B]", "knoten-ä", "localhost")
}

func (g generator) variables(most int) []string {
	return g.some(most, "a", "b", "c", "ansible_port", "ansible_user", "kube_proxy_state", "inventory_dir")
}

func (g generator) yamlValue() string {
	return g.pick("yes", "No", "OFF", "y", "tRue", "~", "null", "", "''", "0", "-12", "+7", "010", "09", "0x1F", "0o17", "0b11",
		"1_000", "1:30", "52:54:00:12:34:56", "52:54:00:ab:34:56", "1.30", "1.", ".5", "-.5", "1e3", "1.5e+3", "1.5e3", "1.0e-7",
		"1:30.5", "123456789012345678901234567890", "1.2.3", "2024-02-03", "2024-2-3 4:05:06.70 -5", "2024-02-03T04:05:06Z",
		`"yes"`, `'it''s'`, `"a\tb \u00e9"`, "a b # comment", "a#b", "<b>&", `"{{ x | y }}"`, "[1, two, {k: off}]",
		"{k: 1, k: 2, z: [~]}", "{1: a, 2: b}", "{<<: [{p: 1, q: 1}, {p: 2, r: 2}], q: 3}", "[&x {v: on}, *x]", "!!str 12",
		"!!int '12'", "!!float 3", "!unsafe '{{ raw }}'", "!unsafe [a, 1]", "!vault '$ANSIBLE_VAULT;1.1;AES256 00'",
		fmt.Sprint(g.IntN(1000)), fmt.Sprint("v", g.IntN(1000)))
}

func (g generator) iniValue(onHostLine bool) string {
	if onHostLine && g.IntN(3) == 0 {
		return g.pick(`"a b"`, `'"12"'`, `a\ b`, `"a\"b\c"`, `"[1, 'x y']"`, `"{'k': {'n': None}, 'l': (1,)}"`, `"a#b"`, `'{{ x }}'`, `a"b c"d`, `" 5"`)
	}
	if !onHostLine && g.IntN(3) == 0 {
		return g.pick("a b", "10 # comment", "text # comment", "'q' ; comment", `'a' "b"`, `'-o X="y z"'`, `"open`, `'\x41\n\d\101'`,
			`r'\n'`, `"""a"b"""`, `{"k": true}`, `{"k": [True, 1.50,], }`, "{{ x }}", "- 3", "# only", "[a, b]", "1, 'b'", `'\x4'`, "()", "(4)")
	}
	return g.pick("", "True", "true", "False", "None", "Nonesuch", "yes", "0", "00", "007", "-5", "+5", "--5", "1_0", "1__0", "0x1f", "0o17", "1.30",
		"1.", ".5", "1e3", "1e22", "01.5", "1.2.3", "1-2", "1,2", "1,", "[]", "{}", "[1,[2]]", "'7'", `"s"`, "a=b", "10.0.0.0/8", "é", "5s",
		fmt.Sprint(g.IntN(1000)), fmt.Sprint("v", g.IntN(1000)))
}

func (g generator) ini() string {
	var sections []string
	hostLines := func() (lines string) {
		for _, h := range g.hosts() {
			lines += g.pick("", "  ") + h
			for _, name := range g.variables(2) {
				lines += g.pick(" ", "\t ") + name + "=" + g.iniValue(true)
			}
			if h[0] == '[' {
				lines += " # Ansible takes a line in brackets for a section"
			}
			lines += g.pick("\n", "\n", " # note\n", "\n\n; note\n", "\r\n")
		}
		return lines
	}
	names := someGroups()
	for i, name := range names {
		sections = append(sections, "["+name+"]"+g.pick("", " # note")+"\n"+hostLines())
		if children := g.some(2, names[i+1:]...); len(children) > 0 {
			sections = append(sections, "["+name+":children]\n"+strings.Join(children, g.pick("\n", " # note\n"))+"\n")
		}
		vars := "[" + name + ":vars]\n" + g.pick("", "", fmt.Sprintf("ansible_group_priority=%d\n", g.IntN(4)))
		for _, variable := range g.variables(3) {
			vars += variable + g.pick("=", " = ") + g.iniValue(false) + "\n"
		}
		sections = append(sections, vars)
	}
	g.Shuffle(len(sections), func(i, j int) { sections[i], sections[j] = sections[j], sections[i] })
	return hostLines() + strings.Join(sections, g.pick("", "\n"))
}

// yamlVars renames the anchor of each value, because Ansible refuses one that is defined twice.
func (g generator) yamlVars(indent string, most int) (lines string) {
	for _, name := range g.variables(most) {
		anchor := fmt.Sprint(g.Uint64())
		lines += indent + name + ": " + strings.NewReplacer("&x", "&"+anchor, "*x", "*"+anchor).Replace(g.yamlValue()) + "\n"
	}
	return lines
}

func (g generator) yamlGroup(indent, name string) string {
	names := append(someGroups(), "ungrouped")
	text := indent + name + ":\n"
	for _, section := range g.some(5, "hosts", "vars", "children") {
		text += indent + "  " + section + ":\n"
		switch inner := indent + "    "; section {
		case "hosts":
			for _, h := range g.hosts() {
				text += inner + `"` + h + `":` + "\n" + g.yamlVars(inner+"  ", 2)
			}
		case "vars":
			text += g.yamlVars(inner, 3) + g.pick("", "", fmt.Sprintf("%sansible_group_priority: %d\n", inner, g.IntN(4)))
		case "children":
			for _, child := range g.some(3, someGroups()[min(slices.Index(names, name)+1, len(names)-1):]...) {
				text += g.yamlGroup(inner, child)
			}
		}
	}
	return text
}

func (g generator) yaml() string {
	text := g.pick("", "---\n", "# note\n") + g.yamlGroup("", "all")
	for _, name := range g.some(6, append(someGroups()[1:], "ungrouped")...) {
		text += g.yamlGroup("", name)
	}
	return text
}

// inventory returns a tree with one source of the given content, now and then a second, and variable files.
func (g generator) inventory(content, extension string) (tree files, sources []string) {
	main := "inv/hosts" + g.pick("", extension)
	tree, sources = files{main: content}, []string{main}
	switch g.IntN(6) {
	case 0:
		tree["other/more.yml"], sources = g.yaml(), append(sources, "other/more.yml")
	case 1:
		tree["inv/10-more"], tree["inv/notes.md"], sources = "first\n"+g.ini(), "no inventory", []string{"inv"}
	case 2:
		sources = append(sources, "n1:2201,extra,[::1]:22")
	}
	for range g.IntN(10) {
		owner := g.pick("group_vars/"+g.pick(someGroups()...), "group_vars/"+g.pick("all", "ungrouped", "site"), "host_vars/"+g.pick("n1", "n2", "bastion", "192.0.2.7"))
		form := g.pick(".yml", ".yaml", ".json", "/b.yml", "/a", "/sub/c.yaml", "/.hidden.yml", "/d.txt", "/e.d/f.yml")
		tree[g.pick("inv/", "inv/", "other/", "")+owner+form] = g.yamlVars("", 4)
	}
	return tree, sources
}

func (g generator) limit() string {
	var terms []string
	for range 1 + g.IntN(3) {
		term := g.pick(g.pick(someGroups()...), g.pick("n1", "n2", "n*", "*", "db*", "*.example.com", "n?", "rack[ab]-*", "n[!1]", "~n[12]",
			"~(db|rack).*1$", "~e", "192.0.2.*", "192.0.2.7", "2001:db8::1", "missing", "ungrouped", "zone*"),
			// Only a group with no children has an order that Ansible keeps from run to run.
			g.pick("edge", "ungrouped", "n*")+g.pick("[0]", "[1]", "[-1]", "[0:1]", "[1:]", "[0:0]", "[1:9]", "[2:1]", "[7]"))
		terms = append(terms, g.pick("", "", "", "!", "&")+term)
	}
	return strings.Join(terms, g.pick(":", ",", ", ", " "))
}
