package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/tasks"
)

// JSON prints one document.
func JSON[T any](p Printer, document T) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	return p.RawJSON(text.String())
}

// RawJSON prints an encoded document. JSON allows some characters that drive a terminal; escaped, they mean the same.
func (p Printer) RawJSON(text string) error {
	out := bufio.NewWriter(p.Out)
	for _, r := range text {
		if display.DrivesTerminal(r) {
			fmt.Fprintf(out, `\u%04x`, r)
		} else {
			_, _ = out.WriteRune(r) // Flush reports it
		}
	}
	return out.Flush()
}

// Failure is the document of any command that fails before it has one of its own.
type Failure struct {
	Error string `json:"error"`
}

// Unlock is the document of unlock.
type Unlock struct {
	Holder string `json:"holder"`
	Broken bool   `json:"broken"`
}

// Version is the document of version.
type Version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (v Version) String() string {
	return fmt.Sprintf("kpmigrate %s (%s, %s)", v.Version, v.Go, v.Platform)
}

// Run is the document of plan, run and rollback. In a plan, Changed counts the steps that would change something.
type Run struct {
	Run              string             `json:"run"`
	DryRun           bool               `json:"dryRun"`
	Changed          int                `json:"changed"`
	Failed           int                `json:"failed"`
	Hosts            []Host             `json:"hosts"`
	Prepare          []Step             `json:"prepare,omitempty"`
	Finish           []Step             `json:"finish,omitempty"`
	Findings         finding.List       `json:"findings"`
	Effects          []dataplane.Effect `json:"effects,omitempty"`
	EstimatedSeconds float64            `json:"estimatedSeconds,omitempty"` // in a plan
	Coverage         *ways.Coverage     `json:"coverage,omitempty"`         // in a plan, what is expected
	Error            string             `json:"error,omitempty"`
	Rollback         *Run               `json:"rollback,omitempty"` // with --on-failure=rollback
}

// Host is one host in a Run.
type Host struct {
	Host    string       `json:"host"`
	Node    string       `json:"node"`
	From    layout.State `json:"from"`
	To      layout.State `json:"to"`
	Changed int          `json:"changed"`
	Failed  int          `json:"failed"`
	State   layout.State `json:"state,omitempty"` // after a failed run
	Steps   []Step       `json:"steps,omitempty"` // in a plan
	Undo    []Step       `json:"undo,omitempty"`  // in a plan
}

// Step is one step of a plan.
type Step struct {
	Action string `json:"action"`
	Why    string `json:"why"`
}

func describe(steps []tasks.Step) []Step {
	described := make([]Step, len(steps))
	for i, step := range steps {
		described[i] = Step{step.Describe().Action, step.Why}
	}
	return described
}

// NewRun describes what a run did. One that stored nothing has no ID.
func NewRun(planned *plan.Plan, result executor.Result) Run {
	run := Run{Changed: result.Cluster.Changed, Failed: result.Cluster.Failed, Hosts: []Host{}, Findings: append(finding.List{}, planned.Findings...)}
	run.Effects = planned.Effects
	run.Coverage = result.Coverage
	if result.Started {
		run.Run = planned.RunID
	}
	refused := planned.Findings.RefusedHosts()
	for _, h := range result.Hosts {
		n := h.Plan.Node
		host := Host{Host: n.DisplayName(), Node: n.Name, From: n.State.Public(), To: h.Plan.To.Public(), Changed: h.Changed, Failed: h.Failed}
		if refused[host.Host] || n.Err != nil && !n.LeftAlone() && !n.PassedOver() {
			host.Failed = max(1, host.Failed)
		}
		run.Hosts = append(run.Hosts, host)
		run.Changed += host.Changed
		run.Failed += host.Failed
	}
	if planned.Refused() {
		run.Failed = max(1, run.Failed)
	}
	return run
}

// NewPlan describes what a run would do.
func NewPlan(planned *plan.Plan) Run {
	run := NewRun(planned, executor.NewResult(planned))
	run.DryRun = true
	run.Changed = plan.Changes(planned.Steps())
	run.Coverage = planned.Coverage
	run.EstimatedSeconds = planned.Estimate.Seconds()
	run.Prepare = describe(planned.Prepare)
	run.Finish = describe(planned.Finish)
	if planned.Rollback {
		run.Run = planned.RunID
	}
	for i, n := range planned.Nodes {
		steps := n.Steps()
		host := &run.Hosts[i]
		host.Changed = plan.Changes(steps)
		host.Steps = describe(steps)
		host.Undo = describe(n.Undo())
	}
	return run
}
