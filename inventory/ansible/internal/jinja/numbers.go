package jinja

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kpmigrate/kpmigrate/internal/base/lists"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

func toBool(c *call) data.Value {
	if c.args[0] == nil {
		return nil
	}
	s, _ := data.Scalar(c.args[0])
	return same(c.args[0], true) || slices.Contains([]string{"yes", "on", "1", "true"}, strings.ToLower(s))
}

func parseNumber(v data.Value) (float64, bool) {
	s, isText := v.(string)
	if !isText {
		return numeric(v)
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
	return n, err == nil
}

func toFloat(c *call) data.Value {
	if n, ok := parseNumber(c.args[0]); ok {
		return c.numberOf(n, true)
	}
	return c.args[1]
}

func toInt(c *call) data.Value {
	if s, isText := c.args[0].(string); isText {
		prefixes := map[int]string{2: "0b", 8: "0o", 16: "0x"}
		base := c.whole(2)
		digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(s)), prefixes[base])
		if n, err := strconv.ParseInt(digits, base, 64); err == nil {
			return c.numberOf(float64(n), false)
		}
	}
	if n, ok := parseNumber(c.args[0]); ok && !math.IsNaN(n) {
		return c.numberOf(n, false)
	}
	return c.args[1]
}

func round(c *call) data.Value {
	n, digits := c.number(0), c.whole(1)
	scale := math.Pow10(digits)
	switch method := c.text(2); {
	case method == "ceil":
		return c.numberOf(math.Ceil(n*scale)/scale, true)
	case method == "floor":
		return c.numberOf(math.Floor(n*scale)/scale, true)
	case method != "common":
		return c.misuse("round's method is common, ceil or floor")
	case digits < 0:
		n = math.RoundToEven(n/math.Pow10(-digits)) * math.Pow10(-digits)
	default: // by the exact value, as Python rounds
		n, _ = strconv.ParseFloat(strconv.FormatFloat(n, 'f', min(digits, 400), 64), 64)
	}
	return c.numberOf(n, isFraction(c.args[0]))
}

var (
	versionPart   = regexp.MustCompile(`\d+|[a-z]+|[^\da-z.]+`)
	strictVersion = regexp.MustCompile(`^\d+\.\d+(\.\d+)?$`)
)

// compareVersions takes two versions, an operator, strict and version_type.
func compareVersions(c *call) data.Value {
	a, b := c.text(0), c.text(1)
	var sign int
	switch scheme := c.text(4); {
	case a == "" || b == "":
		return c.misuse("a version to compare is empty")
	case scheme == "semver" || scheme == "semantic":
		sign = c.orderVersions(a, b, version.ParseSemantic)
	case scheme == "loose" && !c.holds(3):
		parts := func(s string) []data.Value {
			return lists.Map(versionPart.FindAllString(s, -1), func(part string) data.Value {
				if n, err := strconv.Atoi(part); err == nil {
					return data.Int(n)
				}
				return part
			})
		}
		sign = c.order(parts(a), parts(b))
	case scheme != "pep440" && strictVersion.MatchString(a) && strictVersion.MatchString(b):
		sign = c.orderVersions(a, b, version.ParseGeneric)
	default:
		return c.unsupported("this kind of version")
	}
	// The comparison is Jinja's own test of that name, which lacks two of Ansible's spellings.
	testNames := map[string]string{"=": "==", "<>": "!="}
	name := cmp.Or(testNames[c.text(2)], c.text(2))
	return c.through("test", tests, data.Int(sign), []data.Value{name, data.Int(0)})
}

func (c *call) orderVersions(a, b string, parse func(string) (*version.Version, error)) int {
	x, errA := parse(a)
	y, errB := parse(b)
	switch {
	case errA != nil || errB != nil:
		c.misuse("a version to compare does not have the form of its version_type")
	case x.LessThan(y):
		return -1
	case y.LessThan(x):
		return 1
	}
	return 0
}
