package ansible

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/ansibletest"
)

type question struct {
	Dir       string   `json:"dir"`
	Sources   []string `json:"sources"`
	Limits    []string `json:"limits"`
	Variables []string `json:"variables"`
}

type answer struct {
	List   json.RawMessage
	Hosts  [][]string
	Values map[string]string
}

func askAnsible(t *testing.T, questions ...question) []answer {
	program, err := os.ReadFile(ansibletest.Program(t, "ansible-inventory"))
	require.NoError(t, err)
	shebang, _, _ := strings.Cut(strings.TrimPrefix(string(program), "#!"), "\n")
	input, err := json.Marshal(questions)
	require.NoError(t, err)
	var answers []answer
	output := ansibletest.Run(t, string(input), append(strings.Fields(shebang), "testdata/oracle.py")...)
	require.NoError(t, json.Unmarshal([]byte(output), &answers))
	require.Len(t, answers, len(questions))
	return answers
}

func (q question) load(t *testing.T) *Inventory {
	t.Chdir(q.Dir)
	inv, err := Load(t.Context(), Options{Sources: q.Sources, Getenv: environment(map[string]string{"FROM_ENV": "outside"})}, Play{})
	require.NoError(t, err)
	return inv
}

// exactly decodes JSON so that 1 differs from 1.0.
func exactly(t *testing.T, document string) (decoded map[string]any) {
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&decoded))
	return decoded
}

func TestRandomInventoriesMatchAnsible(t *testing.T) { compareRandomInventories(t, 25) }

// compareRandomInventories checks the listing and some limits of one INI and one YAML inventory for each seed.
func compareRandomInventories(t *testing.T, seeds int) {
	const limitsEach = 5
	var questions []question
	for seed := range seeds {
		g := newGenerator(seed)
		for _, format := range [][2]string{{g.ini(), ".ini"}, {g.yaml(), ".yml"}} {
			tree, sources := g.inventory(format[0], format[1])
			q := question{Dir: tree.write(t), Sources: sources}
			for range limitsEach {
				q.Limits = append(q.Limits, g.limit())
			}
			questions = append(questions, q)
		}
	}
	picking := 0
	for i, want := range askAnsible(t, questions...) {
		t.Run(fmt.Sprintf("seed %d %s", i/2, []string{"INI", "YAML"}[i%2]), func(t *testing.T) {
			inv := questions[i].load(t)
			require.Equal(t, exactly(t, string(want.List)), exactly(t, mustList(t, inv)))
			for j, limit := range questions[i].Limits {
				// Ansible orders the hosts of nested groups by memory address, so only the sets can be compared.
				got, err := inv.Select(limit)
				assert.ElementsMatch(t, want.Hosts[j], got, "--limit %q: %v", limit, err)
				assert.Equal(t, len(got) == 0, err != nil)
				picking += min(1, len(got))
			}
		})
	}
	assert.Greater(t, picking, len(questions)*limitsEach/3, "too few limits pick any host")
}

func TestScriptsAndJSONMatchAnsible(t *testing.T) {
	dir := files{
		"meta": "#!/bin/sh\n" + `echo '{"web": {"hosts": ["b", "a"], "vars": {"x": 1e2}, "children": ["sub"]}, "sub": ["c"],
			"solo": {"y": 2}, "_meta": {"hostvars": {"a": {"x": {"__ansible_unsafe": "{{"}}, "stranger": {"z": 1}}}}'`,
		"each":                "#!/bin/sh\n" + `if [ "$1" = --list ]; then echo '{"db": ["d", "a"]}'; else echo "{\"me\": \"$2\"}"; fi`,
		"hosts.json":          "{\n\t\"all\": {\"hosts\": {\"j[1:2]\": {\"big\": 1E3, \"s\": \"\\ud83d\\ude00\\/\"}}}\n}",
		"group_vars/sub.json": `{"from": ["file", null]}`,
	}.write(t)
	q := question{Dir: dir, Sources: []string{"meta", "each", "hosts.json"}, Limits: []string{"c,d,a,j2"}}
	want := askAnsible(t, q)[0]
	inv := q.load(t)
	assert.Equal(t, exactly(t, string(want.List)), exactly(t, mustList(t, inv)))
	got, err := inv.Select(q.Limits[0])
	require.NoError(t, err)
	assert.Equal(t, want.Hosts[0], got, "the order")
}

func TestMergedMappingsAndExtraVarsMatchAnsible(t *testing.T) {
	program := ansibletest.Program(t, "ansible-inventory")
	extra := []string{`a=1 b="x y" c={{ d | e('f') }} g=h=i j='k\nl'`, `{"m": {"extra": true}, "a": 2}`, "@more.yml"}
	inv := files{
		"ansible.cfg":        "[defaults]\ninventory = inv/hosts, inv/more ; two\nhash_behaviour: merge\n",
		"inv/hosts":          "[web]\nw m=\"{'host': 1, 'deep': {'x': 1}}\"",
		"inv/more":           "v",
		"inv/group_vars/all": "m: {all: 1, deep: {x: 0, y: 0}}",
		"more.yml":           "n: [off]",
	}.mustLoad(t, Options{ExtraVars: extra})
	want := ansibletest.Run(t, "", program, "--list", "-e", extra[0], "-e", extra[1], "-e", extra[2])
	assert.Equal(t, want, mustList(t, inv))
}
