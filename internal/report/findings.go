package report

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
)

// findings prints notes, then warnings, then refusals, so that the worst is nearest the prompt.
func (p Printer) findings(findings finding.List) {
	p.findingsBy(findings, finding.Note, finding.Warning, finding.Refusal)
}

func (p Printer) findingsBy(findings finding.List, levels ...finding.Level) {
	const shown = 12
	styles := map[finding.Level]style{finding.Note: plain, finding.Warning: yellow, finding.Refusal: red}
	for _, level := range levels {
		s := styles[level]
		ofLevel := byCause(slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return f.Level != level }))
		// What concerns the cluster or many hosts must not be crowded out by single hosts.
		if len(ofLevel) > shown {
			reach := func(f finding.Finding) int { return cmp.Or(len(f.Hosts), math.MaxInt) }
			slices.SortStableFunc(ofLevel, func(a, b finding.Finding) int { return cmp.Compare(reach(b), reach(a)) })
		}
		for _, f := range ofLevel[:min(shown, len(ofLevel))] {
			p.wrapped(s, string(level)+": ", "  ", withHosts(f))
			for _, fix := range f.Fix {
				p.line(bold, "  $ %s", fix.Command)
			}
		}
		if len(ofLevel) > shown {
			p.line(s, "%s: %d more; -o json lists them all", level, len(ofLevel)-shown)
		}
	}
	if len(findings) > 0 {
		p.line(plain, "")
	}
}

func withHosts(f finding.Finding) string {
	if len(f.Hosts) == 0 {
		return f.Text
	}
	return Names(f.Hosts) + ": " + f.Text
}

var ipAddress = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+|\[[0-9a-f:]+\]`)

// byCause merges findings that differ only in their host's name and address, as those of unreachable hosts do.
func byCause(findings finding.List) (merged finding.List) {
	cause := func(f finding.Finding) string {
		if len(f.Hosts) != 1 {
			return fmt.Sprint(f.Hosts, f.Text)
		}
		return ipAddress.ReplaceAllString(strings.ReplaceAll(f.Text, f.Hosts[0], ""), "")
	}
	for _, same := range groups(findings, cause) {
		if len(same) < 3 || len(same[0].Hosts) != 1 {
			merged = append(merged, same...)
			continue
		}
		example := same[0]
		example.Text = "(as seen on " + example.Hosts[0] + ") " + example.Text
		example.Hosts = nil
		for _, f := range same {
			example.Hosts = append(example.Hosts, f.Hosts...)
		}
		merged = append(merged, example)
	}
	return merged
}
