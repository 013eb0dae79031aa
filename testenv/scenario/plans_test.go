package scenario

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

var update = flag.Bool("update", false, "rewrite the plans in testdata/plans")

// TestPlans pins the steps, undo steps and findings of each migration, of its rollback, and of both after a kill.
func TestPlans(t *testing.T) {
	for _, m := range migrations() {
		m.each(t, func(l *lab) {
			l.settled()
			book := planBook{seen: map[string]string{}}
			book.add(l, "run", m.command)

			killed := l.clone()
			killed.killAtFirstLabel(m.command)
			book.add(killed, "retry", m.command)
			book.add(killed, "rollback of the killed run", "rollback")

			l.must(m.command)
			l.settled()
			book.add(l, "rollback", "rollback")
			l.killAtFirstLabel("rollback --yes")
			book.add(l, "retry of the rollback", "rollback")

			path := filepath.Join("testdata", "plans", strings.ReplaceAll(strings.ToLower(m.name), " ", "-")+".txt")
			if *update {
				require.NoError(l.t, os.WriteFile(path, []byte(book.String()), 0o600))
			}
			want, err := os.ReadFile(path)
			require.NoError(l.t, err)
			require.Equal(l.t, string(want), book.String(), "if this is meant, run the test with -update")
		})
	}
}

// killAtFirstLabel kills a command once it has changed a Node, and leaves the watchdog time to act.
func (l *lab) killAtFirstLabel(command string) {
	l.tryWith(l.t.Context(), func(write sim.Write) error {
		if write.Ref.Kind == kube.Nodes && write.Done {
			return sim.ErrKilled
		}
		return nil
	}, command)
	time.Sleep(time.Minute)
}

// planBook prints plans, and refers back to a list of steps that it has printed before.
type planBook struct {
	strings.Builder
	seen map[string]string
}

var specID = regexp.MustCompile(`\b[0-9a-f]{10,}\b`)

func (b *planBook) add(l *lab, title, command string) {
	var planned report.Run
	require.NoError(l.t, json.Unmarshal([]byte(l.must(command+" --dry-run -o json").stdout), &planned))
	list := func(name string, steps []report.Step) {
		var text string
		for _, step := range steps {
			text += "  " + specID.ReplaceAllString(step.Action, "ID") + "\n"
		}
		if earlier := b.seen[text]; earlier != "" {
			fmt.Fprintf(b, "%s: as %s\n", name, earlier)
		} else if text != "" {
			b.seen[text] = title + ", " + name
			fmt.Fprintf(b, "%s:\n%s", name, text)
		}
	}
	fmt.Fprintf(b, "# %s\n", title)
	for _, finding := range planned.Findings {
		if !strings.Contains(finding.Text, "has held the lock") {
			fmt.Fprintf(b, "%s %v %.90s\n", finding.Level, finding.Hosts, finding.Text)
		}
	}
	list("prepare", planned.Prepare)
	for _, host := range planned.Hosts {
		list(fmt.Sprintf("%s %s to %s", host.Host, host.From, host.To), host.Steps)
		list(host.Host+" undo", host.Undo)
	}
	list("finish", planned.Finish)
}
