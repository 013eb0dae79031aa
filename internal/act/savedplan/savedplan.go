// Package savedplan is the file of `plan --out`. It holds what a reviewer approves: the cluster, and where each node
// and shared object starts and ends. It holds no object and no file, and so no secret: `run FILE` plans again, and
// goes ahead only if it arrives at the same changes.
package savedplan

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/base/text"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

const (
	// Version is the format that we write. Versions 1 and 2 spelled the request otherwise, which Read converts.
	Version = 3
	maxSize = 64 << 20
)

// Request is the part of a command line that shapes a plan.
type Request struct {
	Inventory   []string      `json:"inventory"`
	PlaybookDir string        `json:"playbookDir,omitempty"`
	Variables   []string      `json:"variables,omitempty"` // from -e, as far as they cannot be secret
	Limit       string        `json:"limit,omitempty"`
	Flags       request.Flags `json:"flags"`
}

// olderFlags is what versions 1 and 2 have in the place of Request.Flags.
type olderFlags struct {
	Serial   string          `json:"serial"`
	NodeHook bool            `json:"nodeHook"`
	Options  request.Options `json:"options"`
}

// File is a saved plan.
type File struct {
	Version int `json:"version"`
	Request
	Cluster Cluster           `json:"cluster"`
	Nodes   map[string]Change `json:"nodes"`  // by host
	Shared  map[string]Change `json:"shared"` // by object or installer's switch
	// Checksum tells a file that was edited from a cluster that has changed.
	Checksum string `json:"checksum"`
}

// Cluster is known by its ID. The address is for people, and differs from one operator to the next.
type Cluster struct {
	ID      string `json:"id"`
	Address string `json:"address"`
}

// Change is the start and the goal of a node or an object.
type Change struct {
	From End `json:"from"`
	To   End `json:"to"`
}

// End is a start or a goal. Its digest is of the form that journals store, whose names are fixed.
type End struct {
	Is     string `json:"is"`
	Digest string `json:"digest"`
}

func digest(data []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(data)) }

// checksum covers a document's content, not its spelling, and so also fields that we do not know.
func checksum(text []byte) string {
	var content map[string]any
	_ = json.Unmarshal(text, &content) // the callers have encoded or decoded it
	delete(content, "checksum")
	return digest(kube.Encode(content))
}

// New describes a plan.
func New(asked Request, address string, w *facts.World, planned *plan.Plan) *File {
	f := &File{Version: Version, Request: asked, Cluster: Cluster{w.ID, address}, Nodes: map[string]Change{}, Shared: map[string]Change{}}
	for _, n := range planned.Nodes {
		end := func(node layout.Node) End {
			return End{planned.Goal.Proxy(node).String(), digest(append(kube.Encode(node), n.Node.UID...))}
		}
		if plan.Changes(n.Steps()) > 0 {
			f.Nodes[n.Node.DisplayName()] = Change{end(n.Node.Node), end(planned.Goal.Nodes[n.Node.UID])}
		}
	}
	share := func(name string, from, to []byte) {
		end := func(data []byte) End {
			if len(data) == 0 {
				return End{Is: "absent"}
			}
			return End{"present", digest(data)}
		}
		if !bytes.Equal(from, to) {
			f.Shared[name] = Change{end(from), end(to)}
		}
	}
	for ref := range planned.Journal.Objects {
		share(ref.String(), w.Objects[ref], planned.Goal.Objects[ref])
	}
	for name, value := range w.Switches {
		share(string(name)+"'s switch", []byte(value), []byte(planned.Goal.Switches[name]))
	}
	return f
}

// Write overwrites nothing but another saved plan: a slip such as --out hosts.yaml must not cost the operator a file.
func (f File) Write(path string) error {
	if old, err := os.Stat(path); err == nil && old.Mode().IsRegular() && old.Size() > 0 {
		if _, err := Read(path); err != nil {
			return fmt.Errorf("%s exists and is no saved plan; remove it, or choose another name", path)
		}
	}
	f.Checksum = checksum(kube.Encode(f))
	text, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o600)
}

// Read opens a plan of this or an earlier version.
func Read(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, err
	}
	saved, err := decode(raw)
	if err != nil {
		return nil, fmt.Errorf("the saved plan %s %w", path, err)
	}
	return saved, nil
}

func decode(raw []byte) (*File, error) {
	if len(raw) > maxSize {
		return nil, fmt.Errorf("is larger than %d MiB", maxSize>>20)
	}
	document := []byte(text.Decode(raw))
	var saved struct {
		File
		olderFlags
	}
	if err := record.Decode(document, Version, &saved); err != nil {
		return nil, err
	}
	if saved.Checksum != checksum(document) {
		return nil, errors.New("is damaged (it was edited after it was saved)")
	}
	if saved.Version <= 2 {
		saved.Flags = saved.Options.Flags(saved.NodeHook)
		if saved.Serial != "" {
			saved.Flags["serial"] = []string{saved.Serial}
		}
	}
	return &saved.File, nil
}

// Comparable reports whether the file can be held against a new plan. Version 1 has digests of steps, which differ
// from one release to the next.
func (f *File) Comparable() bool { return f.Version > 1 }

// WrongCluster refuses a plan, described by now, that is for another cluster than the saved one.
func (f *File) WrongCluster(now *File) finding.List {
	if f.Cluster.ID == now.Cluster.ID {
		return nil
	}
	return finding.Refusef("saved-for-another-cluster", finding.Cluster,
		"the plan was saved for another cluster, at %s: check --kubeconfig and --context", f.Cluster.Address)
}

// Differences refuses a plan, described by now, that differs from the saved one, and says where.
func (f *File) Differences(now *File) (found finding.List) {
	if names := differing(f.Shared, now.Shared); len(names) > 0 {
		found = finding.Refusef("changed-since-saved", finding.Cluster,
			"these have changed since the plan was saved, or would now end differently: %s. Plan again", strings.Join(names, ", "))
	}
	for _, host := range differing(f.Nodes, now.Nodes) {
		found = append(found, finding.Refusef("changed-since-saved", host,
			"has changed since the plan was saved: %s. Plan again", difference(f.Nodes[host], now.Nodes[host]))...)
	}
	return found
}

func differing(saved, now map[string]Change) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(saved)), maps.Keys(now))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return saved[name] == now[name] })
}

func difference(saved, now Change) string {
	switch {
	case now == Change{}:
		return "it needs no change now"
	case saved == Change{}:
		return "the plan leaves it alone, and now it needs a change"
	case saved.From.Is != now.From.Is:
		return fmt.Sprintf("it was %s, and is %s", saved.From.Is, now.From.Is)
	case saved.To.Is != now.To.Is:
		return fmt.Sprintf("the plan makes it %s, and now it would become %s", saved.To.Is, now.To.Is)
	case saved.From != now.From:
		return "it was edited or replaced"
	}
	return "it would now get other settings"
}
