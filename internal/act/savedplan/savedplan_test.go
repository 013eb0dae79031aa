package savedplan

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
)

// testdata/plan-v1.json is never regenerated: it stands for the files that users have.
func TestFirstFormatIsReadHoweverItWasSaved(t *testing.T) {
	fixture, err := os.ReadFile("testdata/plan-v1.json")
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(string(fixture))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"as written":   string(fixture),
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(string(fixture), "\n", "\r\n"),
		"UTF-16":       utf16,
	} {
		path := filepath.Join(t.TempDir(), "plan.json")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		saved, err := Read(path)
		require.NoError(t, err, name)
		require.Equal(t, request.Flags{"to": {"static"}, "cordon": {"true"}, "serial": {"1,20%"}}, saved.Flags, name)
		require.Equal(t, []string{"/etc/cluster/hosts.yaml"}, saved.Inventory, name)
		require.Equal(t, "w1", saved.Limit, name)
	}
}
