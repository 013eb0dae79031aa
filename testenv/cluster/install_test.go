package cluster

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFetchFromReleaseSite(t *testing.T) {
	t.Setenv("PATH", "") // no micromamba
	t.Setenv("TESTENV_CACHE", t.TempDir())
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		program, checksum := strings.CutSuffix(r.URL.Path, ".sha256")
		switch {
		case strings.HasPrefix(program, "/v1.3.0/"):
			http.NotFound(w, r)
		case checksum:
			fmt.Fprintf(w, "%x\n", sha256.Sum256([]byte(program)))
		case program == "/v1.2.0/bin/linux/amd64/kubelet":
			_, _ = io.WriteString(w, "damaged")
		default:
			_, _ = io.WriteString(w, program)
		}
	}))
	defer site.Close()
	fetch := func(version string) error { return fetchKubernetes(t.Context(), io.Discard, site.URL, version) }

	assert.ErrorContains(t, fetch("1.2.0"), "kubelet has the checksum")
	assert.ErrorContains(t, fetch("1.3.0"), "404")
	left, err := os.ReadDir(cacheDir())
	require.NoError(t, err)
	assert.Empty(t, left)

	require.NoError(t, fetch("1.1.0"))
	kubeadm, err := os.ReadFile(filepath.Join(binDir("1.1.0"), "kubeadm"))
	require.NoError(t, err)
	assert.Equal(t, "/v1.1.0/bin/linux/amd64/kubeadm", string(kubeadm))
	site.Close()
	assert.NoError(t, fetch("1.1.0"), "a cached version needs no network")
}
