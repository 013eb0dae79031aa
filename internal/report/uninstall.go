package report

import (
	"fmt"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Uninstall is the document of uninstall.
type Uninstall struct {
	DryRun   bool         `json:"dryRun"`
	Traces   []Trace      `json:"traces"`
	Findings finding.List `json:"findings"`
}

// Trace is something that uninstall removes.
type Trace struct {
	Host string `json:"host,omitempty"`
	What string `json:"what"`
}

// NewTraces lists them, those on hosts first.
func NewTraces(w *facts.World, traces facts.Traces, lock bool) []Trace {
	list := []Trace{}
	for _, n := range w.Nodes {
		for _, dir := range traces.Dirs[n] {
			list = append(list, Trace{n.DisplayName(), dir})
		}
	}
	for _, pod := range traces.Pods {
		list = append(list, Trace{What: "label " + layout.OwnerLabel + " of " + pod.String()})
	}
	for _, ref := range traces.Objects {
		list = append(list, Trace{What: ref.String()})
	}
	if lock {
		list = append(list, Trace{What: record.LeaseRef().String()})
	}
	return list
}

// Uninstall prints what is to go, or why nothing can.
func (p Printer) Uninstall(u Uninstall) {
	p.findings(u.Findings)
	if len(u.Findings) > 0 {
		p.line(red, "Refused. Nothing was changed.")
		return
	}
	if len(u.Traces) == 0 {
		p.line(green, "Nothing of kpmigrate is on the cluster or its nodes.")
		return
	}
	p.Say("No proxy stops or starts. The history, and with it every way back, is deleted:")
	kind := func(t Trace) string { return strings.Fields(t.What)[0] }
	for _, group := range groups(u.Traces, kind) {
		text := group[0].What
		if group[0].Host != "" {
			text += " on " + Names(lists.Map(group, func(t Trace) string { return t.Host }))
		} else if len(group) > 1 {
			text += fmt.Sprintf(", and %d more like it", len(group)-1)
		}
		p.wrapped(yellow, "  * ", "    ", text)
	}
}
