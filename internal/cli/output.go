package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/report"
)

// The formats of -o.
const (
	textFormat       = "text"
	jsonFormat       = "json"
	markdownFormat   = "markdown"
	prometheusFormat = "prometheus"
)

// formatsOf lists the formats that a command can print.
func formatsOf(command string) []string {
	more := map[string][]string{
		"plan":    {markdownFormat},
		"check":   {markdownFormat},
		"history": {markdownFormat},
		"status":  {prometheusFormat},
	}
	return append([]string{textFormat, jsonFormat}, more[command]...)
}

func checkFormat(command, format string) error {
	formats := formatsOf(command)
	if !slices.Contains(formats, format) {
		return fmt.Errorf("-o %s: the formats of %s are %s", format, command, strings.Join(formats, ", "))
	}
	return nil
}

func (a *app) json() bool { return a.output == jsonFormat }

// markdown is nil unless that format was asked for.
func (a *app) markdown() *report.Markdown {
	if a.output != markdownFormat {
		return nil
	}
	return &report.Markdown{Out: a.Stdout}
}
