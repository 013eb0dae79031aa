// Package scripting builds the POSIX sh scripts that run on hosts, and reads their answers.
//
// A script is a header, the shared functions in scripts/, and its own code. It fetches and filters, and prints lines of
// the form "KEY VALUE..."; free text is base64. Go parses those lines and makes every decision. Each script file
// begins with a list of its inputs and of the lines that it prints.
package scripting

import (
	"bytes"
	"context"
	"embed"
	"encoding/base64"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

//go:embed scripts
var scripts embed.FS

// library is the code that every script starts with.
var library = sync.OnceValue(func() string {
	files := Load(scripts)
	return files["common.sh"] + files["processes.sh"] + Assign("http_pl", files["http.pl"]) + files["http.sh"]
})

// Load returns the files of an embedded directory named scripts, by name and without their comments.
func Load(embedded embed.FS) map[string]string {
	texts := map[string]string{}
	names, _ := fs.Glob(embedded, "scripts/*") // the pattern is well formed
	for _, name := range names {
		source, _ := embedded.ReadFile(name) // it has just been listed
		if path.Ext(name) == ".py" {
			texts[path.Base(name)] = compactPython(string(source))
		} else {
			texts[path.Base(name)] = remote.Compact(string(source))
		}
	}
	return texts
}

// compactPython is remote.Compact for a language in which indentation counts.
func compactPython(source string) string {
	var out strings.Builder
	for line := range strings.Lines(source) {
		code := strings.TrimSpace(line)
		if code != "" && !strings.HasPrefix(code, "#") {
			out.WriteString(strings.ReplaceAll(line, "    ", " "))
		}
	}
	return out.String()
}

// Vars are the inputs of a script, by the names of its variables.
type Vars map[string]string

// Assign is the line of sh that sets a variable to exactly this text.
func Assign(name, value string) string {
	return name + "=" + remote.Quote(value) + "\n"
}

// Header names the operation and sets its variables. It ends in an empty line.
func Header(operation string, vars Vars) string {
	var text strings.Builder
	text.WriteString("# kpmigrate: " + operation + "\n")
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		text.WriteString(Assign(name, vars[name]))
	}
	return text.String() + "\n"
}

// Script is a header, the shared functions, and the parts as they are. Load gives parts without their comments.
func Script(operation string, vars Vars, parts ...string) string {
	return Header(operation, vars) + library() + strings.Join(parts, "")
}

// Reply maps the first word of each line of output to the rest of those lines.
type Reply map[string][]string

// Parse splits a script's output into its lines. Each is a copy, so that keeping one does not keep the whole answer.
func Parse(output []byte) Reply {
	reply := Reply{}
	for line := range bytes.Lines(output) {
		key, rest, _ := strings.Cut(strings.TrimSuffix(string(line), "\n"), " ")
		reply[key] = append(reply[key], rest)
	}
	return reply
}

// Call runs a script. The reply holds what it printed, even if it then failed.
func Call(ctx context.Context, host remote.Runner, script string) (Reply, error) {
	output, err := host.Run(ctx, script)
	return Parse(output), err
}

// Has reports whether any line starts with the key.
func (r Reply) Has(key string) bool { return len(r[key]) > 0 }

// Last is the rest of the last line that starts with the key, or empty.
func (r Reply) Last(key string) string {
	lines := r[key]
	if len(lines) == 0 {
		return ""
	}
	return lines[len(lines)-1]
}

// Whole fails unless the script got as far as printing "end". Half an answer could make a proxy look absent.
func (r Reply) Whole() error {
	if !r.Has("end") {
		return fmt.Errorf("the host's answer was cut short: %w", remote.ErrInterrupted)
	}
	return nil
}

// Encode makes any text one word, which the scripts' decode turns back.
func Encode(data string) string { return base64.StdEncoding.EncodeToString([]byte(data)) }

// Decode reads what the scripts' encode printed.
func Decode(text string) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, fmt.Errorf("the host's answer is garbled: %w", err)
	}
	return data, nil
}
