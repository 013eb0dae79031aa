package report

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
)

func TestPipeIsRemindedEveryTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		progress := StartProgress(NewScreen(&out, nil), false, Work{Steps: 2})
		progress.Event(executor.Event{Kind: executor.Started, Host: "w1", Text: "pull the image"})
		time.Sleep(25 * time.Second)
		progress.Event(executor.Event{Kind: executor.Changed, Host: "w1", Text: "pull the image", Took: 25 * time.Second})
		progress.Event(executor.Event{Kind: executor.Notice, Text: "two\n00:00:00 changed w9: lines"})
		progress.Event(executor.Event{Kind: executor.HostDone, Host: "w1"})
		time.Sleep(time.Minute)
		progress.Close()

		var lines []string
		for line := range strings.Lines(out.String()) {
			lines = append(lines, line[len("00:00:"):]) // the rest depends on the time zone
		}
		require.Equal(t, []string{
			"10 waiting w1: pull the image (10s so far)\n",
			"20 waiting w1: pull the image (20s so far)\n",
			"25 changed w1: pull the image (25.0s)\n",
			"25 notice  (cluster): two 00:00:00 changed w9: lines\n",
		}, lines)
	})
}

func TestFooterFollowsTheLatestPaceAndFitsTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		progress := StartProgress(NewScreen(&strings.Builder{}, func() (int, int) { return 80, 6 }), false, Work{Hosts: 100, Steps: 100})
		defer progress.Close()
		for i := range 20 {
			took := time.Second
			if i < 10 {
				took = 10 * time.Second
			}
			time.Sleep(took)
			progress.Event(executor.Event{Kind: executor.OK, Host: fmt.Sprint("w", i)})
			progress.Event(executor.Event{Kind: executor.HostDone, Host: fmt.Sprint("w", i)})
		}
		for i := range 10 {
			progress.Event(executor.Event{Kind: executor.Started, Host: fmt.Sprint("x", i), Text: "wait"})
		}
		require.Equal(t, []string{
			"[####--------------------] 20/100 hosts, 1m50s, about 1m20s left",
			"  x0    0s  wait", "  x1    0s  wait", "  x2    0s  wait", "  and 7 more",
		}, progress.footer())
	})
}

func TestFooterWaitsForAnAnswer(t *testing.T) {
	var out strings.Builder
	screen := NewScreen(&out, func() (int, int) { return 80, 24 })
	screen.setFooter([]string{"bar"})
	fmt.Fprint(screen, "Passphrase: ")
	screen.setFooter([]string{"later bar"})
	require.True(t, strings.HasSuffix(out.String(), "\x1b[1A\x1b[JPassphrase: "), "%q", out.String())
	fmt.Fprintln(screen)
	require.Contains(t, out.String(), "later bar")
}
