package sim

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

func isRecord(ref kube.Ref) bool {
	return (ref.Kind == kube.Leases || ref.Kind == kube.ConfigMaps || ref.Kind == kube.Secrets || ref.Kind == kube.Events) &&
		(ref.Name == "kpmigrate" || strings.HasPrefix(ref.Name, "kpmigrate-run-"))
}

// runNumber only serves to give a static pod a new UID.
var runNumber = regexp.MustCompile(`kpmigrate.io/run: "\d+"`)

func isBackup(path string) bool { return strings.HasPrefix(path, hostscript.Home+"/backup") }

// Snapshot is the whole state as text that is equal for worlds in the same state, however they got there. It leaves
// out UIDs, resource versions, statuses, generated pod names, pod labels, revisions, events, the record with its
// backups on hosts, the names and contents of tokens, and /run.
func (w *World) Snapshot() string {
	defer w.change()()
	var text strings.Builder
	for _, kind := range w.storedKinds() {
		if kind == kube.Revisions || kind == kube.Events {
			continue
		}
		var parts []string
		for _, e := range w.kinds[kind] {
			if ref := refOf(kind, e); !isRecord(ref) && !isShellPod(ref) {
				parts = append(parts, e.canonical())
			}
		}
		slices.Sort(parts)
		text.WriteString(strings.Join(parts, ""))
	}
	for _, h := range slices.SortedFunc(slices.Values(w.hosts), func(a, b *host) int { return cmp.Compare(a.Machine.Name, b.Machine.Name) }) {
		h.describe(&text)
	}
	return text.String()
}

// Diff shows how two snapshots differ, and is empty when they do not.
func Diff(want, got string) string {
	if want == got {
		return ""
	}
	return udiff.Unified("want", "got", want, got)
}

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n    ") + "\n"
}

func describe(o object) string {
	var owners []string
	for _, owner := range o.GetOwnerReferences() {
		owners = append(owners, owner.Kind+"/"+owner.Name)
	}
	if pod, isPod := o.(*corev1.Pod); isPod {
		state := string(pod.Status.Phase)
		if pod.DeletionTimestamp != nil {
			state = "Terminating"
		}
		name := pod.Name
		if pod.GenerateName != "" {
			name = "(generated)"
		}
		return fmt.Sprintf("Pod %s/%s on %q owners %v %s %s\n", pod.Namespace, name, pod.Spec.NodeName, owners, pod.Spec.Containers[0].Image, state)
	}
	if node := o.GetAnnotations()[layout.TokenLabel]; node != "" {
		return "Token of " + node + "\n"
	}
	declared := kube.Encode(o).Declared().Without("metadata", "ownerReferences")
	return fmt.Sprintf("%s %s owners %v\n", kindName(o), key(o), owners) + indent(string(must(yaml.JSONToYAML(declared))))
}

func (h *host) describe(text *strings.Builder) {
	name, dirs := h.Machine.Name, h.Dirs()
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if dir != hostscript.Home && !isBackup(dir) {
			fmt.Fprintf(text, "%s: directory %s %s\n", name, dir, dirs[dir])
		}
	}
	for _, f := range slices.DeleteFunc(h.Files("/"), func(f hostscript.File) bool { return isBackup(f.Path) }) {
		fmt.Fprintf(text, "%s: file %s %s %s\n", name, f.Path, f.Mode, f.Owner)
		// A spec's meaning is in the name of its directory.
		if f.Path != proxy.TokenFile && !strings.HasSuffix(f.Path, "/spec.json") {
			data := runNumber.ReplaceAllString(string(f.Data), "")
			fmt.Fprintf(text, "%s    (%d bytes)\n", indent(data), len(data))
		}
	}
	var processes []string
	for _, p := range h.Processes() {
		processes = append(processes, fmt.Sprintf("%s: proxy %s %s %s synced=%t\n", name, p.Form, p.Version, p.Mode, p.Synced && !p.Stale))
	}
	slices.Sort(processes)
	fmt.Fprintf(text, "%s%s: rules %v\n", strings.Join(processes, ""), name, h.Modes())
	if agent, holdsPort := h.Agent(); agent.Serves {
		fmt.Fprintf(text, "%s: the replacement serves, health port=%t\n", name, holdsPort)
	}
	text.WriteString(indent(strings.Join(slices.Sorted(strings.Lines(h.Rules())), "")))
}
