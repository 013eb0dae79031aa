package ansible

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/hostname"
)

// Select returns the hosts that a --limit pattern picks, in the inventory's order. An empty pattern picks all.
func (inv *Inventory) Select(pattern string) ([]string, error) {
	hosts := hostsUnder(inv.all)
	if len(hosts) == 0 {
		return nil, fmt.Errorf("the inventory %s has no hosts", strings.Join(inv.sourcePaths(), ", "))
	}
	if pattern == "" {
		return hostNames(hosts), nil
	}
	terms, err := inv.limitTerms(pattern)
	if err != nil {
		return nil, fmt.Errorf("--limit: %w", err)
	}
	// Whatever their order, the plain terms add up, then each &term narrows, then each !term takes away.
	added := map[*host]bool{}
	excluded := map[*host]bool{}
	required := map[*host]int{}
	var plainTerms, requirements int
	var unknown []string
	for _, term := range terms {
		operator, expression := byte(0), term
		if inv.hosts[term] == nil && (term[0] == '!' || term[0] == '&') {
			operator, expression = term[0], term[1:]
		}
		matched, known, err := inv.match(expression, operator == 0)
		if err != nil {
			return nil, fmt.Errorf("--limit %q: %w", term, err)
		}
		if !known {
			unknown = append(unknown, expression)
		}
		matched = slices.Clip(matched)
		for _, h := range matched {
			matched = append(matched, inv.ties[h]...)
		}
		switch operator {
		case '!':
			mark(excluded, matched)
		case '&':
			requirements++
			for _, h := range distinct(matched) {
				required[h]++
			}
		default:
			plainTerms++
			mark(added, matched)
		}
	}
	hosts = slices.DeleteFunc(hosts, func(h *host) bool {
		return plainTerms > 0 && !added[h] || excluded[h] || required[h] < requirements
	})
	if err := inv.reportUnknown(unknown, len(hosts) == 0); err != nil {
		return nil, fmt.Errorf("--limit %q: %w", pattern, err)
	}
	return hostNames(hosts), nil
}

func mark(set map[*host]bool, hosts []*host) {
	for _, h := range hosts {
		set[h] = true
	}
}

func (inv *Inventory) reportUnknown(unknown []string, pickedNone bool) error {
	const mostSuggestions = 10
	policy := inv.config.text(patternMismatchSetting)
	for i, term := range unknown {
		problem := fmt.Sprintf("no host or group matches %q", term)
		if i < mostSuggestions {
			problem += text.Suggest(term, append(inv.Groups(), hostNames(inv.hostOrder)...)...)
		}
		if pickedNone || policy == "error" {
			return errors.New(problem)
		}
		if policy != "ignore" {
			inv.warnings.add("--limit: %s", problem)
		}
	}
	if pickedNone {
		return errors.New("it leaves no host")
	}
	return nil
}

var colonSeparated = regexp.MustCompile(`([^\s:\[\]]|\[[^\]]*\])+`)

// limitTerms splits at commas or, if there are none and the pattern is no address, at colons and spaces.
func (inv *Inventory) limitTerms(pattern string) ([]string, error) {
	parts := strings.Split(pattern, ",")
	if _, _, isAddress := hostname.SplitPort(pattern); len(parts) == 1 && !isAddress {
		parts = colonSeparated.FindAllString(pattern, -1)
	}
	var terms []string
	for _, part := range parts {
		lines := []string{part}
		if file, isFile := strings.CutPrefix(strings.TrimSpace(part), "@"); isFile {
			text, err := readText(inv.ctx, file)
			if err != nil {
				return nil, err
			}
			lines = strings.Split(text, "\n")
		}
		for _, line := range lines {
			line = strings.TrimSpace(line)
			if line != "" && line[0] != '#' {
				terms = append(terms, line)
			}
		}
	}
	if len(terms) == 0 {
		// Ansible takes this for all hosts, which is not what an empty list of failed hosts means.
		return nil, fmt.Errorf("%q names no host or group", pattern)
	}
	return terms, nil
}

var subscript = regexp.MustCompile(`^(.+)\[(?:(-?\d+)|(\d+)[:-](\d*))\]$`)

// match returns the hosts of one term, and whether it names anything. preferHost settles a name that both a host and
// a group have.
func (inv *Inventory) match(term string, preferHost bool) (hosts []*host, known bool, err error) {
	if h := inv.hosts[term]; h != nil && preferHost {
		return []*host{h}, true, nil
	}
	if term == "" {
		return nil, false, errors.New("a name must follow ! and &")
	}
	parts := subscript.FindStringSubmatch(term)
	if parts == nil || term[0] == '~' {
		return inv.matchNames(term)
	}
	hosts, known, err = inv.matchNames(parts[1])
	if len(hosts) == 0 {
		return nil, known, err
	}
	// A number too large to read is clamped, and so is out of range.
	first, _ := strconv.Atoi(parts[2] + parts[3])
	last, _ := strconv.Atoi(parts[4])
	switch {
	case parts[2] == "" && parts[4] == "":
		return hosts[min(first, len(hosts)):], true, nil
	case last > 0:
		end := min(last, len(hosts)-1) + 1
		return hosts[min(first, end):end], true, nil
	case first >= len(hosts) || first < -len(hosts):
		return nil, true, fmt.Errorf("%s has only %d hosts, counted from 0", parts[1], len(hosts))
	}
	return []*host{hosts[(first+len(hosts))%len(hosts)]}, true, nil
}

// matchNames returns the hosts of the matching groups, and then the matching hosts. Subscripts count repeats.
func (inv *Inventory) matchNames(term string) (hosts []*host, known bool, err error) {
	expression, isRegexp := strings.CutPrefix(term, "~")
	if !isRegexp && !strings.ContainsAny(term, "*?[") {
		g, h := inv.groups[term], inv.hosts[term]
		if g != nil {
			hosts = hostsUnder(g)
		}
		if h != nil && (g == nil || strings.Contains(term, ".")) {
			hosts = append(hosts, h)
		}
		return hosts, g != nil || h != nil, nil
	}
	if !isRegexp {
		expression = globExpression(term)
	}
	matcher, err := regexp.Compile(expression)
	if err != nil {
		return nil, false, err
	}
	matches := func(name string) bool {
		found := matcher.FindStringIndex(name)
		return found != nil && found[0] == 0
	}
	for _, g := range inv.groupOrder {
		if matches(g.name) {
			hosts, known = append(hosts, hostsUnder(g)...), true
		}
	}
	for _, h := range inv.hostOrder {
		if matches(h.name) {
			hosts, known = append(hosts, h), true
		}
	}
	return hosts, known, nil
}

var globPart = regexp.MustCompile(`(?s)\[!?.[^\]]*\]|.`)

func globExpression(glob string) string {
	return "^" + globPart.ReplaceAllStringFunc(glob, func(part string) string {
		switch {
		case part == "*":
			return ".*"
		case part == "?":
			return "."
		case len(part) > 1 && part[0] == '[':
			if members, negated := strings.CutPrefix(part[1:len(part)-1], "!"); negated {
				return "[^" + regexp.QuoteMeta(members) + "]"
			}
			return "[" + regexp.QuoteMeta(part[1:len(part)-1]) + "]"
		}
		return regexp.QuoteMeta(part)
	}) + "$"
}
