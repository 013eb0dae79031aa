package report

import (
	"html"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	goldmarkhtml "github.com/yuin/goldmark/renderer/html"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

func awkwardNames() []string {
	return []string{
		"a|b", `say "hi" 'there'`, "<script>alert(1)</script>", "*bold* _it_ ~~gone~~", "[x](y) ![z](w)", "`code` ```", "a\\|b\\",
		"# title", "- item", "1. first", "> quote", "&amp; &#35;", "---", "=====", "+ x",
	}
}

// rendered returns the tags and the text of a document, as a browser would get them.
func rendered(t *testing.T, write func(Markdown)) (tags []string, text string) {
	var source, page strings.Builder
	write(Markdown{&source})
	converter := goldmark.New(goldmark.WithExtensions(extension.Table, extension.Strikethrough), goldmark.WithRendererOptions(goldmarkhtml.WithUnsafe()))
	require.NoError(t, converter.Convert([]byte(source.String()), &page))
	tag := regexp.MustCompile(`<[^>]*>`)
	return tag.FindAllString(page.String(), -1), html.UnescapeString(tag.ReplaceAllString(page.String(), ""))
}

// requireStaysText compares the document for each awkward name with that for a plain one.
func requireStaysText(t *testing.T, write func(m Markdown, name string)) {
	wantTags, plainText := rendered(t, func(m Markdown) { write(m, "PLAIN") })
	require.Contains(t, plainText, "PLAIN")
	for _, name := range awkwardNames() {
		tags, text := rendered(t, func(m Markdown) { write(m, name) })
		assert.True(t, slices.Equal(wantTags, tags), "%s changes the structure: %v", name, tags)
		assert.Equal(t, strings.ReplaceAll(plainText, "PLAIN", name), text)
	}
}

func TestNamesStayTextInAMarkdownPlan(t *testing.T) {
	requireStaysText(t, func(m Markdown, name string) {
		planned := fleetPlan(1)
		planned.Nodes = planned.Nodes[:1]
		planned.Nodes[0].Node.Name = name
		planned.Nodes[0].Differences = []string{name}
		planned.Findings = finding.Warnf("code", name, "of %s", name).WithFix(finding.Fix{Command: name})
		m.Plan(Ticket{Cluster: Cluster{Context: name}, Plan: planned, WayBack: name, Verbose: true})
	})
}

func TestNamesStayTextInAMarkdownHistory(t *testing.T) {
	requireStaysText(t, func(m Markdown, name string) {
		attempt := Attempt{
			Attempt: record.Attempt{By: name, Command: name, Reason: name, Started: time.Unix(0, 0)},
			Nodes:   []record.NodeOutcome{{Host: name, Error: name, Checks: []string{name}}},
		}
		m.History(History{Runs: []PastRun{{ID: "1", By: name, Summary: name, Attempts: []Attempt{attempt}}}})
	})
}
