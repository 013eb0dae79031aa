package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const projectRoot = "../../"

var (
	markdownLink    = regexp.MustCompile(`\]\(([^):\s]+)\)`) // without a colon, so not a URL
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor     = regexp.MustCompile(`[^\w\- ]`)
)

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		pages, err := filepath.Glob(projectRoot + pattern)
		require.NoError(t, err)
		require.NotEmpty(t, pages)
		for _, page := range pages {
			checkLinks(t, page)
		}
	}
}

func checkLinks(t *testing.T, page string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, link := range markdownLink.FindAllStringSubmatch(string(text), -1) {
		file, anchor, hasAnchor := strings.Cut(link[1], "#")
		target := page
		if file != "" {
			target = filepath.Join(filepath.Dir(page), file)
		}
		_, err := os.Stat(target)
		if assert.NoError(t, err, page) && hasAnchor {
			assert.Contains(t, anchors(t, target), anchor, "%s links to %s", page, link[1])
		}
	}
}

func anchors(t *testing.T, page string) (names []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, heading := range markdownHeading.FindAllStringSubmatch(string(text), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
