package display

import (
	"fmt"
	"strings"
)

// Names spells the first few names, and counts the rest.
func Names(names []string) string { return FirstNames(names, 5) }

// FirstNames spells so many names, and counts the rest: "a, b and 3 more".
func FirstNames(names []string, shown int) string { return abridge(names, shown, ", ", " ") }

// Phrases is Names for items that may have commas of their own: "a; b; c; d; and 3 more".
func Phrases(phrases []string) string { return abridge(phrases, 4, "; ", "; ") }

func abridge(items []string, shown int, between, beforeRest string) string {
	if len(items) <= shown {
		return strings.Join(items, between)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:shown], between), beforeRest, len(items)-shown)
}
