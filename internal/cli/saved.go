package cli

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/decide/plan"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/tasks"
)

const (
	savedPlanVersion = 1
	maxSavedPlan     = 64 << 20
	// sharedSteps is the key of the steps that belong to no host.
	sharedSteps = "(cluster)"
)

// savedPlan is the request and a digest of each step. It holds no object and no file, and so no secret: `run FILE`
// plans again, and goes ahead only if it arrives at the very same steps.
type savedPlan struct {
	Version   int                 `json:"version"`
	Inventory []string            `json:"inventory"`
	Limit     string              `json:"limit,omitempty"`
	Serial    string              `json:"serial,omitempty"`
	NodeHook  bool                `json:"nodeHook,omitempty"`
	Options   plan.Options        `json:"options"`
	Steps     map[string][]string `json:"steps"` // by host: "DIGEST ACTION"
	// Checksum tells a file that was edited from a cluster that has changed.
	Checksum string `json:"checksum"`
}

// checksum covers a document's content, not its spelling, and so also fields that we do not know.
func checksum(text []byte) string {
	var content map[string]any
	_ = json.Unmarshal(text, &content) // the callers have encoded or decoded it
	delete(content, "checksum")
	return fmt.Sprintf("%.8x", sha256.Sum256(kube.Encode(content)))
}

func fingerprint(planned *plan.Plan) map[string][]string {
	lines := func(identity string, steps []tasks.Step) (out []string) {
		for _, step := range steps {
			description, digest := step.Describe(), sha256.New()
			if digest.Write([]byte(identity)); !description.ReadOnly {
				_ = json.NewEncoder(digest).Encode(step.Task) // tasks are plain data
			}
			out = append(out, fmt.Sprintf("%.8x %s", digest.Sum(nil), description.Action))
		}
		return out
	}
	steps := map[string][]string{sharedSteps: lines("", slices.Concat(planned.Prepare, planned.Finish))}
	for _, n := range planned.Nodes {
		steps[n.Node.Label()] = lines(string(n.Node.UID), n.Steps())
	}
	maps.DeleteFunc(steps, func(_ string, lines []string) bool { return len(lines) == 0 })
	return steps
}

func (a *app) savePlan(r *request, planned *plan.Plan) error {
	saved := savedPlan{Version: savedPlanVersion, Limit: a.limit, Serial: r.serialText, NodeHook: r.NodeHook != "", Options: r.Options, Steps: fingerprint(planned)}
	for _, source := range a.inventory.Sources {
		if _, err := os.Stat(source); err == nil {
			source, _ = filepath.Abs(source)
		}
		saved.Inventory = append(saved.Inventory, source)
	}
	saved.Checksum = checksum(kube.Encode(saved))
	text, err := json.MarshalIndent(saved, "", "  ")
	if err != nil {
		return err
	}
	// A slip such as --out hosts.yaml must not cost the operator a file.
	if old, err := os.Stat(r.out); err == nil && old.Mode().IsRegular() && old.Size() > 0 {
		if _, err := readPlan(r.out); err != nil {
			return fmt.Errorf("--out %s: that file exists and is no saved plan; remove it, or choose another name", r.out)
		}
	}
	if err := os.WriteFile(r.out, append(text, '\n'), 0o600); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	return nil
}

func readPlan(path string) (*savedPlan, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxSavedPlan+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	}
	saved := &savedPlan{}
	if len(text) > maxSavedPlan {
		err = fmt.Errorf("is larger than %d MiB", maxSavedPlan>>20)
	} else if err = record.Decode(text, savedPlanVersion, saved); err == nil && saved.Checksum != checksum(text) {
		err = errors.New("is damaged (it was edited after it was saved)")
	}
	if err != nil {
		return nil, fmt.Errorf("the saved plan %s %w", path, err)
	}
	return saved, nil
}

func (a *app) loadPlan(path string, r *request, flags *pflag.FlagSet) error {
	for _, name := range []string{"to", "limit", "change-mode", "restore-proxy", "hand-back", "installer-off", "cordon", "drain", "drain-timeout", "replacement", "allow", "force"} {
		if flags.Changed(name) {
			return fmt.Errorf("--%s is part of the saved plan %s: leave it out, or plan again", name, path)
		}
	}
	var err error
	if r.saved, err = readPlan(path); err != nil {
		return fmt.Errorf("%w\n`plan --out FILE` saves a plan, and an inventory goes after -i", err)
	}
	if r.saved.NodeHook != (r.NodeHook != "") {
		return fmt.Errorf("%s holds no --node-hook command, which may be secret: pass the same one as to plan, or none if that had none", path)
	}
	r.saved.Options.NodeHook = r.NodeHook
	r.Options, r.serialText, a.limit = r.saved.Options, cmp.Or(r.serialText, r.saved.Serial), r.saved.Limit
	if len(a.inventory.Sources) == 0 {
		a.inventory.Sources = r.saved.Inventory
	}
	return nil
}

// compare refuses a plan that differs from the saved one, and says where.
func (s *savedPlan) compare(planned *plan.Plan) {
	now := fingerprint(planned)
	hosts := slices.Concat(slices.Collect(maps.Keys(now)), slices.Collect(maps.Keys(s.Steps)))
	action := func(line string) string {
		_, action, _ := strings.Cut(line, " ")
		return action
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		saved, current := s.Steps[host], now[host]
		for len(saved) > 0 && len(current) > 0 && saved[0] == current[0] {
			saved, current = saved[1:], current[1:]
		}
		var change string
		switch {
		case len(saved)+len(current) == 0:
			continue
		case len(now[host]) == 0:
			change = "none of its steps is needed now"
		case len(current) == 0:
			change = fmt.Sprintf("the step %q is no longer needed", action(saved[0]))
		case len(saved) == 0:
			change = fmt.Sprintf("it now also needs to %s", action(current[0]))
		case action(saved[0]) == action(current[0]):
			change = fmt.Sprintf("the step %q would now find or write something else", action(saved[0]))
		default:
			change = fmt.Sprintf("where the plan has %q, it now needs %q", action(saved[0]), action(current[0]))
		}
		planned.Add(plan.Refusal, host, "has changed since the plan was saved: %s. Plan again", change)
	}
}
