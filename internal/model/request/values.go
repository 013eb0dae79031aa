package request

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// value is a field of a Request, as its flag reads and spells it.
type value interface {
	set(text string) error
	// words returns what set would need to arrive at the present value, and nothing for the zero value.
	words() []string
}

func unlessEmpty(text string) []string {
	if text == "" {
		return nil
	}
	return []string{text}
}

type toggle bool

func (t *toggle) set(text string) error {
	on, err := strconv.ParseBool(text)
	*t = toggle(on)
	return err
}

func (t *toggle) words() []string {
	if !*t {
		return nil
	}
	return []string{"true"}
}

type freeText string

func (t *freeText) set(text string) error {
	*t = freeText(text)
	return nil
}

func (t *freeText) words() []string { return unlessEmpty(string(*t)) }

// keyword is one of a flag's Choices, in any letter case.
type keyword string

func (k *keyword) set(text string) error {
	*k = keyword(strings.ToLower(text))
	return nil
}

func (k *keyword) words() []string { return unlessEmpty(string(*k)) }

type reason string

func (r *reason) set(text string) error {
	if len(text) > MaxReason {
		return fmt.Errorf("it is longer than %d bytes", MaxReason)
	}
	*r = reason(text)
	return nil
}

func (r *reason) words() []string { return unlessEmpty(string(*r)) }

type version string

func (v *version) set(text string) error {
	parsed, err := inventory.ParseVersion(text)
	*v = version(parsed)
	return err
}

func (v *version) words() []string { return unlessEmpty(string(*v)) }

type count int

func (c *count) set(text string) error {
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 {
		return errors.New("give a number above zero")
	}
	*c = count(number)
	return nil
}

func (c *count) words() []string {
	if *c == 0 {
		return nil
	}
	return []string{strconv.Itoa(int(*c))}
}

type duration time.Duration

func (d *duration) set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("give a time such as 90s or 10m")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) words() []string {
	if *d == 0 {
		return nil
	}
	return []string{spellDuration(time.Duration(*d))}
}

// spellDuration writes 30m where Go writes 30m0s.
func spellDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// timeout is a duration with a default. A zero in a Request stands for that default, so the operator's 0 is kept as
// the shortest wait there is.
type timeout time.Duration

const noWait = timeout(time.Millisecond)

func (t *timeout) set(text string) error {
	err := (*duration)(t).set(text)
	*t = max(*t, noWait)
	return err
}

func (t *timeout) words() []string {
	if *t == noWait {
		return []string{"0"}
	}
	return (*duration)(t).words()
}

// deadline keeps the operator's words beside the time, since 90m in a saved plan or a CronJob counts from each start.
type deadline struct {
	at      *time.Time
	asTyped *string
}

func (d deadline) set(text string) (err error) {
	*d.asTyped = text
	*d.at, err = parseDeadline(text, time.Now())
	return err
}

func (d deadline) words() []string {
	if *d.asTyped != "" || d.at.IsZero() {
		return unlessEmpty(*d.asTyped)
	}
	return []string{d.at.UTC().Format(time.RFC3339)}
}

// parseDeadline takes a time of day for the next one to come.
func parseDeadline(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if after, err := time.ParseDuration(text); err == nil {
		return now.Add(after), nil
	}
	if clock, err := time.Parse("15:04", text); err == nil {
		at := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), 0, 0, now.Location())
		// A window that has just closed must not pass for tomorrow's.
		if now.Sub(at) > 12*time.Hour {
			at = at.AddDate(0, 0, 1)
		}
		return at, nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return at, errors.New("give a duration such as 90m, a time of day such as 05:30, or a full time such as 2030-01-31T05:30:00Z")
	}
	return at, nil
}

// settings is the value of --set.
type settings []string

func (s *settings) set(assignment string) error {
	_, err := configOf(assignment)
	if err == nil {
		*s = append(*s, assignment)
	}
	return err
}

func (s *settings) words() []string { return slices.Clone(*s) }

var fieldPath = regexp.MustCompile(`^\w+(\.\w+)*$`)

// configOf turns conntrack.min=1 into the partial KubeProxyConfiguration {"conntrack":{"min":1}}. A value is JSON, or
// a list such as [10.0.0.0/8, fd00::/8], or else text. It is not read as YAML, for which the address :: is a mapping.
func configOf(assignment string) (json.RawMessage, error) {
	field, text, assigns := strings.Cut(assignment, "=")
	if !assigns || !fieldPath.MatchString(field) {
		return nil, errors.New("give a field of KubeProxyConfiguration and its value, such as conntrack.maxPerCore=65536")
	}
	var encoded []byte
	var err error
	switch {
	case json.Valid([]byte(text)):
		encoded = []byte(text)
	case strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]"):
		encoded, err = yaml.YAMLToJSON([]byte(text))
	default:
		encoded, err = json.Marshal(text)
	}
	if err != nil {
		return nil, fmt.Errorf(`write a list as ["a", "b"]: %w`, err)
	}
	return proxy.Fields{field: encoded}.Config(), nil
}
