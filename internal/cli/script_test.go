package cli_test

import (
	"encoding/json"
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs the golden scripts. With -update it rewrites the files that they compare with.
func TestScripts(t *testing.T) {
	type key struct{}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script", UpdateScripts: *update,
		Setup: func(env *testscript.Env) error {
			l, err := startLab(env.WorkDir)
			env.Defer(l.server.Close)
			env.Values[key{}], env.Vars = l, append(env.Vars, l.env()...)
			env.Setenv("TESTDATA", absolute(t, "testdata"))
			env.Setenv("EXAMPLES", absolute(t, "../../examples"))
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"lab": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(ts.Value(key{}).(*lab).arrange(args...))
			},
			// exits CODE PROGRAM ARGS... runs a program, and makes its output steady.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec(args[1], args[2:]...)
				if exit, exited := errors.AsType[*exec.ExitError](err); exited {
					code, err = exit.ExitCode(), nil
				}
				ts.Check(err)
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("it exited %d", code)
				}
				stdout, stderr := steady(ts.ReadFile("stdout")), steady(ts.ReadFile("stderr"))
				_, outErr := ts.Stdout().Write([]byte(stdout))
				_, errErr := ts.Stderr().Write([]byte(stderr))
				ts.Check(errors.Join(outErr, errErr))
			},
			// document checks that stdout is one JSON document.
			"document": func(ts *testscript.TestScript, _ bool, _ []string) {
				if !json.Valid([]byte(ts.ReadFile("stdout"))) {
					ts.Fatalf("stdout is not one JSON document")
				}
			},
			// narrow checks that stdout fits 80 columns.
			"narrow": func(ts *testscript.TestScript, _ bool, _ []string) {
				for line := range strings.SplitSeq(ts.ReadFile("stdout"), "\n") {
					if utf8.RuneCountInString(line) > 80 {
						ts.Fatalf("too wide: %s", line)
					}
				}
			},
			// first-run sets $RUN to the oldest run's ID.
			"first-run": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Setenv("RUN", ts.Value(key{}).(*lab).firstRun())
			},
		},
	})
}
