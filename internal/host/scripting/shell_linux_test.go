package scripting_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
)

// programs maps the names that a host has to this machine's programs, or to the text of a script.
type programs map[string]string

func lookPath(t *testing.T, name string) string {
	path, err := exec.LookPath("/usr/bin/" + name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("SKIPPED: needs " + name)
	}
	require.NoError(t, err)
	return path
}

// run gives the shell a PATH with nothing but these programs.
func run(t *testing.T, have programs, code string) (string, error) {
	dir := t.TempDir()
	for name, program := range have {
		if strings.HasPrefix(program, "#!") {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(program), 0o700))
		} else {
			require.NoError(t, os.Symlink(lookPath(t, program), filepath.Join(dir, name)))
		}
	}
	command := exec.CommandContext(t.Context(), lookPath(t, "dash"), "-c", scripting.Script("test", nil, code))
	command.Env = []string{"PATH=" + dir, "LC_ALL=C", "http_proxy=http://127.0.0.1:1"}
	output, err := command.CombinedOutput()
	return string(output), err
}

const (
	brokenProgram = "#!/bin/sh\necho 'cannot load a library' >&2; exit 127"
	// Such a bash takes /dev/udp/... for a file.
	bashWithoutNetwork = "#!/bin/sh\necho 'bash: /dev/udp/127.0.0.1/9: No such file or directory' >&2; exit 1"
)

func serve(t *testing.T, address string) string {
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stuck" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "first\nlast of "+r.URL.Path)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func TestEveryHTTPClientPrintsTheSame(t *testing.T) {
	ipv4, ipv6 := serve(t, "127.0.0.1:0"), serve(t, "[::1]:0")
	urls := []string{ipv4 + "/a", "http://127.0.0.1:1/closed", ipv4 + "/stuck", ipv6 + "/b"}
	want := fmt.Sprintf("first\nlast of /a\nhttp-status 200 %s\n\nhttp-status 000 %s\n\nhttp-status 503 %s\nfirst\nlast of /b\nhttp-status 200 %s\n",
		urls[0], urls[1], urls[2], urls[3])
	for name, have := range map[string]programs{
		"perl":                    {"perl": "perl"},
		"curl":                    {"curl": "curl"},
		"GNU wget":                {"wget": "wget", "timeout": "timeout"},
		"BusyBox":                 {"wget": "busybox", "timeout": "busybox"},
		"bash":                    {"bash": "bash", "timeout": "timeout", "cat": "cat"},
		"Flatcar":                 {"bash": bashWithoutNetwork, "timeout": "timeout", "curl": "curl"},
		"past two broken clients": {"perl": brokenProgram, "curl": brokenProgram, "wget": "wget", "timeout": "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := run(t, have, "http_get '"+strings.Join(urls, "' '")+"'")
			require.NoError(t, err, output)
			assert.Equal(t, want, output)
		})
	}
}

func TestAHostWithoutAWorkingHTTPClientSaysSo(t *testing.T) {
	output, err := run(t, programs{"bash": bashWithoutNetwork, "timeout": "timeout"}, "http_get http://127.0.0.1:1/")
	assert.Error(t, err)
	assert.True(t, scripting.ParseAbilities(scripting.Parse([]byte(output))).NoHTTP)
}

func TestAnInterpreterIsTriedAndNotOnlyLookedUp(t *testing.T) {
	for want, have := range map[string]programs{
		"perl":    {"perl": "perl", "python3": "python3"},
		"python3": {"perl": brokenProgram, "python3": "python3"},
		"":        {"python3": brokenProgram},
	} {
		output, _ := run(t, have, `find_interpreter; echo "interpreter $interpreter"`)
		assert.Equal(t, scripting.Abilities{Interpreter: want}, scripting.ParseAbilities(scripting.Parse([]byte(output))))
	}
}

func TestNeedNamesEveryMissingProgram(t *testing.T) {
	output, err := run(t, programs{"cat": "cat"}, "need grep cat sed; echo went on")
	assert.Error(t, err)
	assert.Equal(t, "the host lacks programs that kpmigrate needs: grep sed\n", output)
}

func TestVariablesStayText(t *testing.T) {
	const text = "it's $(echo run) `echo run`\n\"\\"
	output, err := exec.Command("sh", "-c", scripting.Script("test", scripting.Vars{"text": text}, `printf %s "$text"`)).Output()
	require.NoError(t, err)
	assert.Equal(t, text, string(output))
}
