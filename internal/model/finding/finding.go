// Package finding holds the one type in which the tool tells the operator something about a cluster or a plan.
package finding

import (
	"fmt"
	"slices"
)

// Finding is something that the operator should know, about the cluster or about some hosts.
type Finding struct {
	Code  Code     `json:"code"`
	Level Level    `json:"level"`
	Hosts []string `json:"hosts,omitempty"` // empty when it is about the cluster
	Text  string   `json:"text"`
	// Fix lists the commands that mend it. They are alternatives, and the first is the one that we advise.
	Fix []Fix `json:"commands,omitempty"`
}

// Code names a kind of finding, such as "kubelet-down". Scripts match on it, so a released code never changes, while
// the text may.
type Code string

// Level says what a finding means for a run.
type Level string

// The levels. Any Refusal stops a run before its first change.
const (
	Refusal Level = "refusal"
	Warning Level = "warning"
	Note    Level = "note"
)

// Cluster stands for the host in a finding that is about no host in particular.
const Cluster = ""

// Fix is a command that mends a finding. In JSON it is the command line alone.
type Fix struct {
	Purpose string // what it does, to follow "To": "finish the change"
	// Flags are what a check wants added to the command that was planned. A check cannot write the whole line, since it
	// does not know how the operator reaches the cluster; List.Spelled does that.
	Flags   []string
	Command string
}

// MarshalText gives the command line.
func (f Fix) MarshalText() ([]byte, error) { return []byte(f.Command), nil }

// UnmarshalText reads a command line.
func (f *Fix) UnmarshalText(text []byte) error {
	f.Command = string(text)
	return nil
}

// List is what a check returns. Nil means that it found nothing.
type List []Finding

// New returns a list of one finding.
func New(level Level, code Code, hosts []string, text string) List {
	return List{{Code: code, Level: level, Hosts: hosts, Text: text}}
}

// Newf returns a list of one finding about one host, or about the Cluster.
func Newf(level Level, code Code, host, format string, args ...any) List {
	var hosts []string
	if host != Cluster {
		hosts = []string{host}
	}
	return New(level, code, hosts, fmt.Sprintf(format, args...))
}

// Refusef returns a finding that stops the run.
func Refusef(code Code, host, format string, args ...any) List {
	return Newf(Refusal, code, host, format, args...)
}

// Warnf returns a finding that the operator should act on.
func Warnf(code Code, host, format string, args ...any) List {
	return Newf(Warning, code, host, format, args...)
}

// Notef returns a finding that only informs.
func Notef(code Code, host, format string, args ...any) List {
	return Newf(Note, code, host, format, args...)
}

// FixedBy returns the findings with one more fix: the planned command with more flags.
func (l List) FixedBy(purpose string, flags ...string) List {
	return l.WithFix(Fix{Purpose: purpose, Flags: flags})
}

// WithFix returns the findings with more fixes.
func (l List) WithFix(fixes ...Fix) List {
	fixed := slices.Clone(l)
	for i := range fixed {
		fixed[i].Fix = slices.Concat(fixed[i].Fix, fixes)
	}
	return fixed
}

// Spelled returns the findings with a command line in each fix. spell writes the planned command with more flags.
func (l List) Spelled(spell func(flags ...string) string) List {
	spelled := slices.Clone(l)
	for i := range spelled {
		fixes := slices.Clone(spelled[i].Fix)
		for j, fix := range fixes {
			if fix.Command == "" {
				fixes[j].Command = spell(fix.Flags...)
			}
		}
		spelled[i].Fix = fixes
	}
	return spelled
}

// Merged joins the findings that differ only in their hosts, and keeps the order in which each first appears.
func (l List) Merged() List {
	type kind struct {
		code  Code
		level Level
		text  string
	}
	type mention struct {
		position int
		host     string
	}
	var merged List
	positions := map[kind]int{}
	mentioned := map[mention]bool{}
	for _, f := range l {
		key := kind{f.Code, f.Level, f.Text}
		position, known := positions[key]
		if !known {
			position = len(merged)
			positions[key] = position
			merged = append(merged, Finding{Code: f.Code, Level: f.Level, Text: f.Text, Fix: f.Fix})
		}
		for _, host := range f.Hosts {
			if !mentioned[mention{position, host}] {
				mentioned[mention{position, host}] = true
				merged[position].Hosts = append(merged[position].Hosts, host)
			}
		}
	}
	return merged
}

// Refusals returns the findings that stop a run.
func (l List) Refusals() List {
	return slices.DeleteFunc(slices.Clone(l), func(f Finding) bool { return f.Level != Refusal })
}

// Refused reports whether any finding stops a run.
func (l List) Refused() bool {
	return slices.ContainsFunc(l, func(f Finding) bool { return f.Level == Refusal })
}

// RefusedHosts is the set of hosts that some refusal names.
func (l List) RefusedHosts() map[string]bool {
	refused := map[string]bool{}
	for _, f := range l.Refusals() {
		for _, host := range f.Hosts {
			refused[host] = true
		}
	}
	return refused
}

// Has reports whether some finding has the code.
func (l List) Has(code Code) bool {
	return slices.ContainsFunc(l, func(f Finding) bool { return f.Code == code })
}

// HostsOf lists the hosts of the findings that have the code.
func (l List) HostsOf(code Code) []string {
	var hosts []string
	for _, f := range l {
		if f.Code == code {
			hosts = append(hosts, f.Hosts...)
		}
	}
	return hosts
}

// Without returns the findings that have none of the codes.
func (l List) Without(codes ...Code) List {
	return slices.DeleteFunc(slices.Clone(l), func(f Finding) bool { return slices.Contains(codes, f.Code) })
}
