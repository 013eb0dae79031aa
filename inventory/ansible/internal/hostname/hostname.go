// Package hostname reads the ways in which an inventory names hosts: with a port, as an address, or as a range.
package hostname

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxLength bounds a name, before its ranges are expanded.
const MaxLength = 1024

const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

var (
	bracketedWithPort = regexp.MustCompile(`^\[(.+)\]:(\d+)$`)
	withPort          = regexp.MustCompile(`^((?:[^:\[\]]|\[[^\]]*\])*):(\d+)$`)
	nameRange         = regexp.MustCompile(`(?i)\[([a-z]:[a-z]|\d+:\d+)(:\d+)?\]`)
	addressRange      = regexp.MustCompile(`(?i)\[[\da-f]+:[\da-f]+(:\d+)?\]`)
	label             = regexp.MustCompile(`^([\pL\pN_][\pL\pN_-]*)?[\pL\pN]$`)
	// Ansible takes whatever begins like an IPv6 address for one, and so does not split it at its colons.
	ipv6Start = regexp.MustCompile(`^(([[:xdigit:]]{1,4}:){7}[[:xdigit:]]|([[:xdigit:]]{1,4}:){1,6}:|::)`)
)

// SplitPort splits "name:22" or "[::1]:22". The port is empty if there is none. Text that is no host name or
// address, ranges allowed, comes back whole and is reported as not valid.
func SplitPort(text string) (host, port string, valid bool) {
	host = text
	if strings.Contains(text, ":") {
		for _, form := range []*regexp.Regexp{bracketedWithPort, withPort} {
			if match := form.FindStringSubmatch(host); match != nil {
				host, port = match[1], match[2]
			}
		}
	}
	if !isName(host) && !ipv6Start.MatchString(addressRange.ReplaceAllString(host, "0")) {
		return text, "", false
	}
	return host, port, true
}

func isName(host string) bool {
	for part := range strings.SplitSeq(nameRange.ReplaceAllString(host, "0"), ".") {
		if !label.MatchString(part) {
			return false
		}
	}
	return true
}

// Expand returns the names that a pattern such as "web[01:20:2].[a:c]" stands for, and refuses more than limit.
func Expand(pattern string, limit int) ([]string, error) {
	if len(pattern) > MaxLength {
		return nil, fmt.Errorf("a host name may have at most %d characters", MaxLength)
	}
	names := []string{""}
	for {
		head, rest, hasRange := strings.Cut(pattern, "[")
		items := []string{""}
		if hasRange {
			bounds, tail, closed := strings.Cut(rest, "]")
			if !closed {
				return nil, errors.New("a range has no closing ]")
			}
			var err error
			items, err = sequence(bounds, limit/len(names))
			if errors.Is(err, errTooMany) {
				return nil, fmt.Errorf("the range stands for more than %d hosts", limit)
			} else if err != nil {
				return nil, err
			}
			pattern = tail
		}
		longer := make([]string, 0, len(names)*len(items))
		for _, name := range names {
			for _, item := range items {
				longer = append(longer, name+head+item)
			}
		}
		names = longer
		if !hasRange {
			return names, nil
		}
	}
}

var errTooMany = errors.New("too many")

func sequence(bounds string, limit int) ([]string, error) {
	malformed := errors.New("a range is written [1:9], [01:20], [a:f] or, with a step, [1:9:2]")
	parts := strings.Split(bounds, ":")
	if len(parts) == 2 {
		parts = append(parts, "1")
	}
	if len(parts) != 3 {
		return nil, malformed
	}
	if parts[0] == "" {
		parts[0] = "0"
	}
	width := 0
	if len(parts[0]) > 1 && parts[0][0] == '0' {
		width = len(parts[0])
		if len(parts[1]) != width {
			return nil, errors.New("both ends of a range with leading zeros need the same length")
		}
	}
	first, last, step := number(parts[0]), number(parts[1]), number(parts[2])
	spell := func(i int) string { return fmt.Sprintf("%0*d", width, i) }
	if first < 0 && len(parts[0]) == 1 && len(parts[1]) == 1 {
		first, last = strings.Index(letters, parts[0]), strings.Index(letters, parts[1])
		spell = func(i int) string { return letters[i : i+1] }
	}
	switch {
	case first < 0 || last < 0 || step < 1:
		return nil, malformed
	case first > last:
		return nil, errors.New("the range ends before it begins")
	case (last-first)/step >= limit:
		return nil, errTooMany
	}
	items := make([]string, (last-first)/step+1)
	for i := range items {
		items[i] = spell(first + i*step)
	}
	return items, nil
}

// number returns -1 for text that is no natural number.
func number(text string) int {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 {
		return -1
	}
	return n
}
