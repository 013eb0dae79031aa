package cli_test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestManual follows each page from top to bottom, on a kubeadm cluster of its own, and runs every kpmigrate command in
// its code blocks. A console block must show the real output, where one line of ... may stand for a part of it; -update
// rewrites it. Comments, which readers do not see, do the rest:
//
//	<!-- lab EVENT -->  something happens to the cluster; see lab.arrange
//	<!-- file NAME -->  the next block is saved as that file
//	<!-- exits N -->    the exit code of the next command, if not 0
func TestManual(t *testing.T) {
	guides, err := fs.Glob(os.DirFS(projectRoot), "docs/guides/*.md")
	require.NoError(t, err)
	for _, page := range append(guides, "README.md", "docs/reference/security.md") {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			r := &reader{t: t, lab: newLab(t)}
			// The only kubectl here is one that knows plugins, and otherwise does nothing.
			require.NoError(t, r.write("bin/kubectl", "#!/bin/sh\n[ \"$1\" != kpmigrate ] || { shift; exec kubectl-kpmigrate \"$@\"; }\n"))
			require.NoError(t, os.Symlink(absolute(t, "../../examples"), r.dir+"/examples"))
			keepEqual(t, projectRoot+page, func(text string) string {
				require.NotContains(t, pagePart.ReplaceAllString(text, ""), "`kpmigrate ", "a command outside a block is not run")
				return pagePart.ReplaceAllStringFunc(text, r.follow)
			})
			require.Positive(t, r.commands)
		})
	}
}

// keepEqual requires that a file is what rewrite makes of it.
func keepEqual(t *testing.T, path string, rewrite func(string) string) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	if current := rewrite(string(text)); *update {
		require.NoError(t, os.WriteFile(path, []byte(current), 0o644))
	} else {
		require.Equal(t, string(text), current, "%s is out of date: go test ./internal/cli -update", path)
	}
}

var (
	pagePart   = regexp.MustCompile("(?ms)^<!-- ([^\n]*) -->$|^```(\\w*)\n(.*?)^```$")
	ourCommand = regexp.MustCompile(`^(kubectl )?kpmigrate `)
)

// reader is someone who follows a page.
type reader struct {
	*lab
	t              *testing.T
	file           string
	exit, commands int
}

func (r *reader) follow(part string) string {
	match := pagePart.FindStringSubmatch(part)
	comment, language, body := strings.Fields(match[1]), match[2], match[3]
	switch {
	case len(comment) > 1 && comment[0] == "lab":
		require.NoError(r.t, r.arrange(comment[1:]...), part)
	case len(comment) > 1 && comment[0] == "file":
		r.file = comment[1]
	case len(comment) > 1 && comment[0] == "exits":
		r.exit, _ = strconv.Atoi(comment[1])
	case r.file != "":
		require.NoError(r.t, r.write(r.file, body))
		r.file = ""
	case language == "console":
		return "```console\n" + r.transcript(body) + "```"
	default:
		for line := range strings.Lines(body) {
			if ourCommand.MatchString(line) {
				r.run(line)
			}
		}
	}
	return part
}

func (r *reader) run(line string) string {
	if runID.MatchString(line) {
		line = runID.ReplaceAllString(line, r.firstRun())
	}
	command := r.shell("PATH=$PWD/bin:$PATH\n" + line)
	output, _ := command.CombinedOutput() // the code is checked below
	require.Equal(r.t, r.exit, command.ProcessState.ExitCode(), "%s\n%s", line, output)
	r.exit, r.commands = 0, r.commands+1
	return steady(string(output))
}

func (r *reader) transcript(body string) (current string) {
	for _, exchange := range strings.Split("\n"+strings.TrimSuffix(body, "\n"), "\n$ ")[1:] {
		shown := strings.Split(exchange, "\n")
		line, shown := shown[0], shown[1:]
		output := strings.Split(strings.TrimRight(r.run(line), "\n"), "\n")
		if head := slices.Index(shown, "..."); head >= 0 && len(output) >= len(shown) {
			output = slices.Concat(output[:head], []string{"..."}, output[len(output)-len(shown)+head+1:])
		}
		current += "$ " + line + "\n" + strings.Join(output, "\n") + "\n"
	}
	return current
}
