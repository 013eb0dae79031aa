// Package savedcheck is the file that `check --out` writes and `check --since` reads: which ways were open, and which
// rightly closed, through each node.
package savedcheck

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
)

const (
	// Version is the format that we write.
	Version = 1
	// kind tells the file from a saved plan, which also has a version.
	kind = "kpmigrate check"
)

// File is a saved check. Most ways lead through every node, so each is written once and the nodes refer to it by number.
type File struct {
	Kind    string          `json:"kind"`
	Version int             `json:"version"`
	Cluster Cluster         `json:"cluster"`
	Time    time.Time       `json:"time"`
	Ways    []ways.ID       `json:"ways"` // 0.0.0.0 and :: stand for each node's primary address
	Nodes   map[string]Node `json:"nodes"`

	numbers map[ways.ID]int
}

// Cluster is known by its ID. The address is for people.
type Cluster struct {
	ID      string `json:"id"`
	Address string `json:"address"`
}

// Node has the numbers of its ways, counted from 0, as ranges such as "0-41,44".
type Node struct {
	Open   string `json:"open"`
	Closed string `json:"closed,omitempty"`
	Pod    string `json:"pod,omitempty"` // the UID of the one that was tried from
}

// New is a File without nodes.
func New(cluster Cluster, now time.Time) *File {
	return &File{Kind: kind, Version: Version, Cluster: cluster, Time: now.UTC().Truncate(time.Second), Nodes: map[string]Node{}, numbers: map[ways.ID]int{}}
}

// Add records the sweep of a node with these primary addresses.
func (f *File) Add(node string, primary []netip.Addr, sweep probe.Sweep) {
	var open, closed []int
	for finding := range sweep.Findings() {
		switch finding.State {
		case probe.Open, probe.Held:
			open = append(open, f.number(onAnyNode(finding.ID, primary)))
		case probe.Shut:
			closed = append(closed, f.number(onAnyNode(finding.ID, primary)))
		}
	}
	f.Nodes[node] = Node{Open: formatRanges(open), Closed: formatRanges(closed), Pod: sweep.Pod()}
}

func (f *File) number(id ways.ID) int {
	number, known := f.numbers[id]
	if !known {
		number = len(f.Ways)
		f.numbers[id] = number
		f.Ways = append(f.Ways, id)
	}
	return number
}

// onAnyNode also lets a comparison outlast a change of the node's address.
func onAnyNode(id ways.ID, primary []netip.Addr) ways.ID {
	if slices.Contains(primary, id.To.Addr()) && (id.Kind.IsNodePort() || id.Kind.IsHealth()) {
		return id.OnAnyNode()
	}
	return id
}

// Has reports whether any way was open through a node. The File may be nil.
func (f *File) Has(node string) bool { return f != nil && f.Nodes[node].Open != "" }

// Earlier is what the file knows of a node. That is nothing for a nil File, and for a node that it lacks.
func (f *File) Earlier(node string, primary []netip.Addr) probe.Earlier {
	if f == nil {
		return probe.Earlier{}
	}
	states, _ := f.statesOf(f.Nodes[node]) // Read has checked them
	return probe.Earlier{
		Pod: f.Nodes[node].Pod,
		State: func(id ways.ID) probe.State {
			number, known := f.numbers[onAnyNode(id, primary)]
			if !known {
				return probe.Skipped
			}
			return states[number]
		},
	}
}

// statesOf has the state of each of the file's ways.
func (f *File) statesOf(node Node) ([]probe.State, error) {
	states := make([]probe.State, len(f.Ways))
	if err := fillRanges(states, node.Open, probe.Open); err != nil {
		return nil, err
	}
	return states, fillRanges(states, node.Closed, probe.Shut)
}

func formatRanges(numbers []int) string {
	slices.Sort(numbers)
	numbers = slices.Compact(numbers)
	var ranges []string
	for first := 0; first < len(numbers); {
		last := first
		for last+1 < len(numbers) && numbers[last+1] == numbers[last]+1 {
			last++
		}
		text := strconv.Itoa(numbers[first])
		if last > first {
			text += "-" + strconv.Itoa(numbers[last])
		}
		ranges = append(ranges, text)
		first = last + 1
	}
	return strings.Join(ranges, ",")
}

func fillRanges(states []probe.State, ranges string, state probe.State) error {
	if ranges == "" {
		return nil
	}
	for text := range strings.SplitSeq(ranges, ",") {
		firstText, lastText, isRange := strings.Cut(text, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.Atoi(firstText)
		last, lastErr := strconv.Atoi(lastText)
		if firstErr != nil || lastErr != nil || first > last || last >= len(states) {
			return fmt.Errorf("%q is no range of its %d ways", text, len(states))
		}
		for number := first; number <= last; number++ {
			states[number] = state
		}
	}
	return nil
}

// Write replaces only a file that is a saved check itself.
func (f *File) Write(path string) error {
	if err := MayWrite(path); err != nil {
		return err
	}
	text, err := json.Marshal(f)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o600)
}

// MayWrite fails for a file that Write would refuse to replace.
func MayWrite(path string) error {
	old, _ := os.Stat(path) // writing gives the same error
	if old == nil || !old.Mode().IsRegular() || old.Size() == 0 {
		return nil
	}
	if _, err := Read(path); err != nil {
		return fmt.Errorf("%s exists and is no saved check; remove it, or choose another name", path)
	}
	return nil
}

// Read opens a saved check.
func Read(path string) (*File, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var header struct {
		Kind    string
		Version int
	}
	if json.Unmarshal(text, &header) != nil || header.Kind != kind {
		return nil, fmt.Errorf("%s is no saved check: make one with `kpmigrate check --out FILE`", path)
	}
	if header.Version != Version {
		return nil, fmt.Errorf("%s has format version %d, and this kpmigrate reads version %d: use the release that wrote it", path, header.Version, Version)
	}
	f := &File{numbers: map[ways.ID]int{}}
	if err := json.Unmarshal(text, f); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	for number, id := range f.Ways {
		f.numbers[id] = number
	}
	for name, node := range f.Nodes {
		if _, err := f.statesOf(node); err != nil {
			return nil, fmt.Errorf("%s is damaged: node %s: %w", path, name, err)
		}
	}
	return f, nil
}
