package report

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/tasks"
)

func printed(print func(Printer)) string {
	var out strings.Builder
	print(Printer{Out: &out})
	return out.String()
}

func requireScreenful(t *testing.T, text string, lines int) {
	t.Helper()
	require.LessOrEqual(t, strings.Count(text, "\n"), lines, text)
	for line := range strings.SplitSeq(text, "\n") {
		require.LessOrEqual(t, len(line), width, line)
	}
}

func hostName(i int) string {
	return fmt.Sprintf("ip-10-0-%d-%d.eu-west-1.compute.internal", i/250, i%250)
}

// fleetPlan has 5,000 hosts: 4,000 alike, and the rest in so many pools.
func fleetPlan(pools int) *plan.Plan {
	planned := &plan.Plan{Goal: layout.Layout{Nodes: map[types.UID]layout.Node{"": {State: layout.Static}}}}
	for i := range 5000 {
		image := "registry.example.test/kube-proxy:v1.34.3"
		if i < 1000 {
			image += fmt.Sprint("-pool", i%pools)
		}
		planned.Nodes = append(planned.Nodes, &plan.NodePlan{
			Node: &facts.Node{Node: layout.Node{Name: hostName(i), State: layout.DaemonSet}}, To: layout.Static, Swaps: true,
			Phases: []plan.Phase{{Steps: []tasks.Step{
				{Task: tasks.Pull{Image: image}, Why: "the handover must not wait for a download"},
				{Task: tasks.AwaitSync{}, Why: "ready is not synced"},
			}}},
		})
	}
	return planned
}

func TestPlanOfALargeFleetFitsTheScreen(t *testing.T) {
	planned := fleetPlan(200)
	for i := range 300 {
		planned.Findings = append(planned.Findings, finding.Newf(finding.Warning, "code", hostName(i), "has trouble number %d", i)...)
	}
	planned.Findings = append(planned.Findings, finding.Newf(finding.Warning, "code", "", "connections may break")...)
	text := printed(func(p Printer) { p.Plan(Ticket{Plan: planned}) })
	requireScreenful(t, text, 40)
	for _, want := range []string{hostName(0) + " and 4999 more: daemonset -> static", "965 more hosts differ", "warning: connections may break", "warning: 289 more", "up to 5000 changes, on 5000 of 5000 hosts"} {
		require.Contains(t, display.OneLine(text), want)
	}

	all := printed(func(p Printer) { p.Plan(Ticket{Plan: planned, Verbose: true}) })
	require.Equal(t, 201, strings.Count(all, "* pull"))
}

func TestHostsWithOneCauseShareAFinding(t *testing.T) {
	planned := &plan.Plan{}
	for i := range 500 {
		planned.Findings = append(planned.Findings, finding.Newf(finding.Refusal, "code", fmt.Sprint("n", i), "cannot be read: n%d at 10.0.%d.%d:22 is silent", i, i/250, i%250)...)
	}
	planned.Findings = append(planned.Findings, finding.Newf(finding.Refusal, "code", "cp1", "cannot be read: cp1 at 10.0.9.9:22 has another host key")...)
	text := printed(func(p Printer) { p.Plan(Ticket{Plan: planned}) })
	requireScreenful(t, text, 5+2) // and the cluster's line
	require.Regexp(t, `(?s)n0, .* and 49\d more: \(as seen on n0\).*is silent\nrefusal: cp1: .* another host key`, text)
}

func TestRecapOfALargeFleetNamesOnlyTheFailed(t *testing.T) {
	planned := fleetPlan(1)
	result := executor.NewResult(planned)
	for _, host := range result.Hosts[:100] {
		host.Done, host.Changed = true, 2
	}
	result.Hosts[100].Failed, result.Hosts[100].PutBack = 1, true
	text := printed(func(p Printer) { p.Recap(planned, result) })
	requireScreenful(t, text, 10)
	require.Regexp(t, hostName(100)+` : ok=0 +changed=0 +failed=1\s+put back`, text)
	require.Regexp(t, `4899 hosts, each .*\s+daemonset, not reached`, text)
	require.Contains(t, text, "changed: 200, failed: 1\n")
}

func TestStatusOfALargeFleetPutsTheOddFirst(t *testing.T) {
	nodes := make([]NodeStatus, 5000)
	for i := range nodes {
		nodes[i] = (NodeStatus{Host: fmt.Sprint("w", i), State: layout.DaemonSet, Mode: "ipvs", Version: "v1.34.3"})
		switch {
		case i >= 4500:
			nodes[i] = NodeStatus{Host: nodes[i].Host, State: layout.Unknown, Reason: "no route to " + hostName(i)}
		case i == 77:
			nodes[i].Version = "v1.33.4-eksbuild.2"
		}
	}
	text := printed(func(p Printer) { p.Status(Status{Nodes: nodes}) })
	requireScreenful(t, text, 12)
	require.Regexp(t, `(?s)\nunknown .* 500 # .*497 more reasons.*eksbuild.2 +1 # +w77\ndaemonset .* 4499 #{9} `, text)
	require.NotContains(t, text, "Nothing to do")
}

func TestJSONKeepsWhatItEscapes(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\x7f<é>"
	text := printed(func(p Printer) { require.NoError(t, JSON(p, Failure{hostile})) })
	require.Contains(t, text, `"a\u001b[2J\u009b\u202e\u007f<é>"`)
	var read Failure
	require.NoError(t, json.Unmarshal([]byte(text), &read))
	require.Equal(t, hostile, read.Error)
}

func TestSafe(t *testing.T) {
	require.Equal(t, "é\tok\n\ufffd[2J\ufffd\ufffd", display.Safe("é\tok\r\n\x1b[2J\x9b\r"))
}

func TestFoldKeepsACommandWhole(t *testing.T) {
	require.Equal(t, []string{"> now run", "  `kops edit cluster`,", "  and wait"}, fold("> ", "  ", "now run `kops edit cluster`, and wait", 16))
	require.Equal(t, []string{"a `stray", "tick"}, fold("", "", "a `stray tick", 8))
}

func TestHeadingSaysWhoAskedForARemoval(t *testing.T) {
	for _, from := range []layout.State{layout.DaemonSet, layout.Broken, layout.Both} {
		n := &plan.NodePlan{Node: &facts.Node{Node: layout.Node{State: from}}, To: layout.None, Source: "calico_bpf_enabled"}
		require.Equal(t, string(from)+" -> none, as calico_bpf_enabled asks", heading(&plan.Plan{}, n))
	}
}
