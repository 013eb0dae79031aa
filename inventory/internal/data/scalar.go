package data

import (
	"encoding/json"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// maxNumberLength keeps the conversion of a number cheap. Longer runs of digits stay text.
const maxNumberLength = 1000

// The implicit types of YAML 1.1, as far as Ansible's YAML library applies them.
var (
	yamlInt       = regexp.MustCompile(`^[-+]?(0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*(:[0-5]?\d)*)$`)
	yamlFloat     = regexp.MustCompile(`^(([-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)([eE][-+]\d+)?|[-+]?\d[\d_]*(:[0-5]?\d)+\.[\d_]*)$`)
	yamlTimestamp = regexp.MustCompile(`^(\d{4}-\d\d?-\d\d?)(?:[Tt]|[ \t]+)(\d\d?:\d\d:\d\d)(\.\d*)?(?:[ \t]*(Z|[-+]\d\d?)(:\d\d)?)?$`)
)

// plainScalar types a scalar that has no quotes and no tag.
func plainScalar(text string) Value {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return nil
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return false
	}
	if !strings.ContainsAny(text[:1], "+-.0123456789") || len(text) > maxNumberLength {
		return text
	}
	unsigned, negative := strings.CutPrefix(strings.TrimPrefix(strings.ReplaceAll(text, "_", ""), "+"), "-")
	switch {
	case yamlInt.MatchString(text):
		sum := new(big.Int)
		for place := range strings.SplitSeq(unsigned, ":") { // 1:30 is 90
			base := 10
			if place == unsigned {
				base = 0
			}
			n, ok := new(big.Int).SetString(place, base)
			if !ok {
				return text
			}
			sum.Add(sum.Mul(sum, big.NewInt(60)), n)
		}
		if negative {
			sum.Neg(sum)
		}
		return json.Number(sum.String())
	case yamlFloat.MatchString(text):
		sum := 0.0
		for place := range strings.SplitSeq(unsigned, ":") {
			f, _ := strconv.ParseFloat(place, 64)
			sum = sum*60 + f
		}
		if negative {
			sum = -sum
		}
		return Float(sum)
	}
	return isoTimestamp(text)
}

// isoTimestamp rewrites a YAML timestamp as Ansible prints it, and leaves other text alone.
func isoTimestamp(text string) string {
	match := yamlTimestamp.FindStringSubmatch(text)
	if match == nil {
		return text
	}
	moment, err := time.Parse("2006-1-2 15:04:05", match[1]+" "+match[2])
	if err != nil {
		return text
	}
	iso := moment.Format("2006-01-02T15:04:05")
	if micro := (strings.TrimPrefix(match[3], ".") + "000000")[:6]; micro != "000000" {
		iso += "." + micro
	}
	switch zone := match[4]; {
	case zone == "Z":
		iso += "+00:00"
	case zone != "":
		iso += zone[:1] + ("0" + zone[1:])[len(zone)-2:] + (match[5] + ":00")[:3]
	}
	return iso
}
