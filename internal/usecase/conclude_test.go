package usecase

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/inventory"
)

func sessionLimitedTo(limit string) *Session {
	spell := func(name string, args ...string) string { return strings.Join(append([]string{name}, args...), " ") }
	return &Session{Console: Console{Command: spell}, Hosts: []inventory.Host{{Name: "a"}}, Limit: limit}
}

func TestWhenARollbackThatStaysOpenHasFailed(t *testing.T) {
	reached := &facts.Node{Access: facts.Shell}
	for name, c := range map[string]struct {
		limit     string
		node      *facts.Node
		leavesOut bool
		fails     bool
	}{
		"the limit leaves the rest for later": {"a", reached, false, false},
		"there is no limit to explain it":     {"", reached, false, true},
		"a host is out of reach":              {"a", &facts.Node{Err: errors.New("timed out")}, false, true},
		"a host is dead":                      {"a", &facts.Node{NotReady: "not ready"}, false, true},
		"a host could not be restored":        {"a", reached, true, true},
	} {
		planned := &plan.Plan{Rollback: true, LeavesOut: c.leavesOut, Nodes: []*plan.NodePlan{{Node: c.node}}}
		err := sessionLimitedTo(c.limit).shortfall(t.Context(), &Invocation{}, planned)
		assert.Equal(t, c.fails, err != nil, name)
	}
}

func TestTheWaysOnWhenTheClusterCannotBeRead(t *testing.T) {
	for name, c := range map[string]struct {
		limit    string
		rollback bool
		want     []string
	}{
		"a run":         {"", false, []string{"run --to static", "rollback"}},
		"a limited run": {"a", false, []string{"run --to static --limit a", "rollback --limit a"}},
		"a rollback":    {"", true, []string{"rollback ID"}},
	} {
		var commands []string
		for _, way := range sessionLimitedTo(c.limit).waysUnseen(&Invocation{Rollback: c.rollback}, "ID", []string{"--to", "static"}) {
			commands = append(commands, way.Command)
		}
		assert.Equal(t, c.want, commands, name)
	}
}
