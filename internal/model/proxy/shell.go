package proxy

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxScript bounds the shell parser's recursion. Linux takes no longer argument.
const maxScript = 128 << 10

var (
	plainWord     = regexp.MustCompile(`^[\w=/.:,@%+-]+$`)
	escapedChar   = regexp.MustCompile(`\\(.)`)
	escapedQuoted = regexp.MustCompile("\\\\([\\\\\"$`])")
)

// scriptIndex finds the script of "sh -c SCRIPT".
func scriptIndex(words []word, program int) (int, bool) {
	if program >= len(words) || !slices.Contains([]string{"sh", "bash", "ash", "dash"}, path.Base(words[program].value)) {
		return 0, false
	}
	inline := false
	for i := program + 1; i < len(words); i++ {
		text := words[i].value
		if !strings.HasPrefix(text, "-") {
			return i, inline
		}
		if !strings.HasPrefix(text, "--") {
			inline = inline || strings.Contains(text, "c")
			if strings.HasSuffix(text, "o") { // -o pipefail
				i++
			}
		}
	}
	return 0, false
}

// scriptCommandLines finds the commands of a script that are kube-proxy.
// Storing one rewrites its arguments and leaves the rest of the script alone.
func scriptCommandLines(script string, env map[string]string, store func(script string)) []*commandLine {
	if len(script) > maxScript {
		return nil
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil
	}
	sh := shell{script: script, env: env, assigned: map[string]bool{}}
	var calls []*syntax.CallExpr
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil {
				sh.assigned[node.Name.Value] = true
			}
		case *syntax.CallExpr:
			calls = append(calls, node)
		}
		return true
	})
	var found []*commandLine
	for _, call := range calls {
		words := make([]word, len(call.Args))
		for i, arg := range call.Args {
			words[i].raw = sh.source(arg)
			words[i].value, words[i].opaque = sh.evaluate(arg.Parts, false)
		}
		if start, ok := flagsStart(words, skipWrappers(words)); ok {
			found = append(found, &commandLine{
				flags: parseFlags(words[start:]),
				quote: shellQuote,
				store: func(raw []string) { store(sh.withArguments(call.Args[start-1:], raw)) },
			})
		}
	}
	return found
}

type shell struct {
	script   string
	env      map[string]string
	assigned map[string]bool // variables that the script sets itself
}

func (sh shell) between(from, to syntax.Pos) string {
	end := min(int(to.Offset()), len(sh.script))
	return sh.script[min(int(from.Offset()), end):end]
}

func (sh shell) source(node syntax.Node) string { return sh.between(node.Pos(), node.End()) }

// evaluate works out a word from the container's variables alone.
func (sh shell) evaluate(parts []syntax.WordPart, quoted bool) (value string, opaque bool) {
	var out strings.Builder
	for _, part := range parts {
		var text string
		known := true
		switch part := part.(type) {
		case *syntax.Lit:
			text = escapedChar.ReplaceAllString(part.Value, "$1")
			if quoted {
				text = escapedQuoted.ReplaceAllString(part.Value, "$1")
			}
		case *syntax.SglQuoted:
			text, known = expand(part.Value, sh.env), !part.Dollar
		case *syntax.DblQuoted:
			var inner bool
			text, inner = sh.evaluate(part.Parts, true)
			known = !inner
		default:
			text, known = sh.variable(sh.source(part))
			known = known && (quoted || !strings.ContainsAny(text, " \t\n"))
		}
		out.WriteString(text)
		opaque = opaque || !known
	}
	return out.String(), opaque
}

// variable resolves the shell's $NAME and ${NAME}, and the kubelet's $(NAME), which looks like a command to the parser.
func (sh shell) variable(source string) (string, bool) {
	name := strings.Trim(source, "${}()")
	value, found := sh.env[name]
	if !found || sh.assigned[name] && !strings.HasPrefix(source, "$(") {
		return source, false
	}
	return value, true
}

// withArguments replaces the words after the program, words[0].
func (sh shell) withArguments(words []*syntax.Word, raw []string) string {
	end := func(w *syntax.Word) int { return min(int(w.End().Offset()), len(sh.script)) }
	parts := append([]string{sh.script[:end(words[0])]}, raw...)
	for i, w := range words[1:] {
		if redirection := strings.Trim(sh.between(words[i].End(), w.Pos()), " \t\r\n\\"); redirection != "" {
			parts = append(parts, redirection)
		}
	}
	return strings.Join(parts, " ") + sh.script[end(words[len(words)-1]):]
}

// shellQuote may put $(NAME) in single quotes, since the kubelet replaces it before the shell starts.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
