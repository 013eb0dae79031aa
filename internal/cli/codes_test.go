package cli_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// spelledCode matches the places where the source spells the code of a finding: as the argument of a constructor, or
// as a constant or variable that is named for it.
var spelledCode = regexp.MustCompile(`(?:` +
	`(?:finding\.(?:Refusef|Warnf|Notef|Code)|advise)\(\s*|finding\.Newf?\([\w.]+, |` +
	`\b[cC]ode\w*\s+(?:finding\.Code\s+)?:?= |\bReason\s+= ` +
	`)"([a-z]+(?:-[a-z0-9]+)*)"`)

func findingCodes(t *testing.T) []string {
	var codes []string
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range spelledCode.FindAllSubmatch(source, -1) {
			codes = append(codes, string(match[1]))
		}
		return err
	})
	require.NoError(t, err)
	slices.Sort(codes)
	return slices.DeleteFunc(slices.Compact(codes), func(code string) bool { return slices.Contains(request.Traps(), code) })
}

// A code that is renamed or dropped shows here as a change of the manual, which promises that none ever is.
func TestReferenceHasEveryCodeOfAFinding(t *testing.T) {
	const marker = "<!-- generated: codes -->\n"
	const width = 120
	list, line := "", ""
	for _, code := range findingCodes(t) {
		if len(line)+len(code) > width {
			list += strings.TrimSpace(line) + "\n"
			line = ""
		}
		line += "`" + code + "` "
	}
	list += strings.TrimSpace(line) + "\n"
	keepEqual(t, "../../docs/reference/json.md", func(text string) string {
		require.Contains(t, text, marker)
		return regexp.MustCompile(marker+"(`.*\n)*").ReplaceAllLiteralString(text, marker+list)
	})
}
