package proxy

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Runs reports whether the pod runs a Linux kube-proxy, going by its command line.
func Runs(pod *corev1.PodSpec) bool {
	return !isWindows(pod) && slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		return len(commandLines(&c, variables(c.Env))) > 0
	})
}

// RunsOnWindows reports whether the pod runs a Windows kube-proxy. Those start
// from PowerShell scripts, so the name of the script or the image must do.
func RunsOnWindows(pod *corev1.PodSpec) bool {
	return isWindows(pod) && slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		words := slices.Concat(c.Command, c.Args, []string{path.Base(c.Image)})
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(w), "kube-proxy") })
	})
}

func isWindows(pod *corev1.PodSpec) bool {
	if pod.OS != nil {
		return pod.OS.Name == corev1.Windows
	}
	if pod.NodeSelector[corev1.LabelOSStable] == "windows" || pod.NodeSelector["beta."+corev1.LabelOSStable] == "windows" {
		return true
	}
	if s := pod.SecurityContext; s != nil && s.WindowsOptions != nil && isTrue(s.WindowsOptions.HostProcess) {
		return true
	}
	if a := pod.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms := a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		if len(terms) > 0 && !slices.ContainsFunc(terms, allowsLinux) {
			return true
		}
	}
	return slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
		s := c.SecurityContext
		return s != nil && s.WindowsOptions != nil && isTrue(s.WindowsOptions.HostProcess) ||
			len(c.Command) > 0 && strings.HasSuffix(strings.ToLower(c.Command[0]), ".exe")
	})
}

func allowsLinux(term corev1.NodeSelectorTerm) bool {
	return !slices.ContainsFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
		return strings.HasSuffix(e.Key, corev1.LabelOSStable) && e.Operator == corev1.NodeSelectorOpIn && slices.Equal(e.Values, []string{"windows"})
	})
}

// word is one argument.
type word struct {
	raw    string // as written
	value  string // as kube-proxy gets it
	opaque bool   // only running the shell would tell the value
}

// flag is one flag with its value, or with an empty name a stray argument.
type flag struct {
	name, value string
	words       []word
}

// commandLine is kube-proxy's own flags, wherever in a container they are written.
type commandLine struct {
	container *corev1.Container
	env       map[string]string
	flags     []flag
	quote     func(string) string
	store     func(raw []string) // writes the arguments back into the container
}

// commandLine finds the pod's one kube-proxy, and refuses one whose flags cannot be known.
func (d *draft) commandLine() (*commandLine, error) {
	if isWindows(&d.pod.Spec) {
		return nil, errors.New("this is a Windows pod, which kpmigrate leaves alone")
	}
	var found []*commandLine
	for i := range d.pod.Spec.Containers {
		c := &d.pod.Spec.Containers[i]
		env, err := d.inlineEnv(c)
		if err != nil {
			return nil, err
		}
		found = append(found, commandLines(c, variables(env))...)
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("the pod's command lines must start kube-proxy once, and do so %d times", len(found))
	}
	for _, f := range found[0].flags {
		switch {
		case f.name == "":
			return nil, errors.New("kube-proxy's command line has an argument that is not a flag, such as a shell variable: write the flags out")
		case f.name != "hostname-override" && slices.ContainsFunc(f.words, func(w word) bool { return w.opaque }):
			return nil, fmt.Errorf("the value of %q is worked out by a shell when the pod starts: write it out", "--"+f.name)
		}
	}
	return found[0], nil
}

// commandLines finds each start of a long-running kube-proxy in a container.
func commandLines(c *corev1.Container, env map[string]string) []*commandLine {
	argv := slices.Concat(c.Command, c.Args)
	words := make([]word, len(argv))
	for i, raw := range argv {
		words[i] = word{raw: raw, value: expand(raw, env)}
	}
	split := len(c.Command)
	// replace keeps the division between command and args, as far as it can.
	replace := func(from, to int, raw []string) {
		all := slices.Concat(argv[:from], raw, argv[to:])
		at := min(split, len(all))
		if split == len(argv) && split > 0 {
			at = len(all)
		}
		c.Command, c.Args = slices.Clone(all[:at]), slices.Clone(all[at:])
	}

	var found []*commandLine
	program := skipWrappers(words)
	start, ok := flagsStart(words, program)
	if !ok && split == 0 {
		start, ok = entrypointFlagsStart(c.Image, words)
	}
	if ok {
		found = append(found, &commandLine{
			flags: parseFlags(words[start:]),
			quote: func(text string) string { return text },
			store: func(raw []string) { replace(start, len(argv), raw) },
		})
	} else if at, ok := scriptIndex(words, program); ok {
		found = scriptCommandLines(argv[at], env, func(script string) { replace(at, at+1, []string{script}) })
	}
	for _, line := range found {
		line.container, line.env = c, env
	}
	return slices.DeleteFunc(found, (*commandLine).exitsAtOnce)
}

var runnerFlag = regexp.MustCompile(`^--?(log-file|also-stdout|redirect-stderr|flush-interval)(=|$)`)

// skipWrappers returns the index of the program that wrappers such as go-runner end up running.
func skipWrappers(words []word) int {
	wrappers := []string{"go-runner", "kube-log-runner", "exec", "env", "nice", "nohup", "setsid", "tini", "dumb-init", "busybox"}
	wrapped := false
	for i := 0; i < len(words); i++ {
		switch text := words[i].value; {
		case slices.Contains([]string{"--log-file", "-log-file", "--flush-interval", "-flush-interval"}, text),
			wrapped && (text == "-n" || text == "-u"):
			i++
		case wrapped && (strings.HasPrefix(text, "-") || strings.Contains(text, "=")):
		case runnerFlag.MatchString(text): // the image's entrypoint is go-runner
		case slices.Contains(wrappers, path.Base(text)):
			wrapped = true
		default:
			return i
		}
	}
	return len(words)
}

// flagsStart returns the index of kube-proxy's first flag, if the program is kube-proxy.
func flagsStart(words []word, program int) (int, bool) {
	return program + 1, program < len(words) && path.Base(words[program].value) == "kube-proxy"
}

// entrypointFlagsStart is flagsStart for a container that leaves the program to its image.
func entrypointFlagsStart(image string, words []word) (int, bool) {
	name := path.Base(parseImage(image).repository)
	for _, arch := range []string{"-amd64", "-arm64", "-arm", "-ppc64le", "-s390x"} {
		name = strings.TrimSuffix(name, arch)
	}
	return 0, name == "kube-proxy" && (len(words) == 0 || strings.HasPrefix(words[0].value, "-"))
}

// parseFlags follows pflag: --name=value, --name value, a bare boolean, and -v in its three forms.
func parseFlags(words []word) []flag {
	var flags []flag
	for i := 0; i < len(words); i++ {
		text, first := words[i].value, i
		if !strings.HasPrefix(text, "-") {
			flags = append(flags, flag{words: words[i : i+1]})
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(text, "-"), "=")
		name = strings.ReplaceAll(name, "_", "-")
		if level, short := strings.CutPrefix(text, "-v"); short && !hasValue && level != "" {
			name, value, hasValue = "v", level, true
		}
		if !hasValue {
			value = "true"
			if i+1 < len(words) && takesValue(name) && (flagFields[name] != "" || !strings.HasPrefix(words[i+1].value, "-")) {
				i++
				value = words[i].value
			}
		}
		flags = append(flags, flag{name, value, words[first : i+1]})
	}
	return flags
}

func (l *commandLine) exitsAtOnce() bool {
	for _, name := range []string{"cleanup", "cleanup-iptables", "init-only", "help", "h"} {
		if on, _ := strconv.ParseBool(l.get(name)); on {
			return true
		}
	}
	return l.get("write-config-to") != "" || l.get("version") == "true" || l.get("version") == "raw"
}

// get returns a flag's last value, or "".
func (l *commandLine) get(name string) string {
	for _, f := range slices.Backward(l.flags) {
		if f.name == name {
			return f.value
		}
	}
	return ""
}

// set gives a flag one value, in the place of its first mention.
func (l *commandLine) set(name, value string) {
	at := slices.IndexFunc(l.flags, func(f flag) bool { return f.name == name })
	l.remove(name)
	if at < 0 {
		at = len(l.flags)
	}
	l.flags = slices.Insert(l.flags, at, flag{name, value, []word{{raw: l.quote("--" + name + "=" + value)}}})
	l.save()
}

func (l *commandLine) remove(names ...string) {
	count := len(l.flags)
	l.flags = slices.DeleteFunc(l.flags, func(f flag) bool { return slices.Contains(names, f.name) })
	if len(l.flags) != count {
		l.save()
	}
}

func (l *commandLine) save() {
	var raw []string
	for _, f := range l.flags {
		for _, w := range f.words {
			raw = append(raw, w.raw)
		}
	}
	l.store(raw)
}
