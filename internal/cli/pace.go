package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

func (r *invocation) paceFlags(flags *pflag.FlagSet) {
	flags.StringVar(&r.serial, "serial", "", "how many `nodes` to change at once, such as 1,5,20% (default: one canary, then up to 10%)")
	flags.DurationVar(&r.Soak, "soak", 0, "watch the finished nodes for this long after the canary and after each widening")
	flags.BoolVar(&r.Pause, "pause", false, "ask whether to go on after the canary and after each widening")
	flags.StringVar(&r.Verify, "verify", "", "a shell `command` to run here after each node, with $KPMIGRATE_NODE set; if it fails, the node is put back")
	flags.StringVar(&r.deadline, "deadline", "", "start no node that could not finish by this `time`: 90m, 05:30 or 2030-01-31T05:30:00Z")
}

// parseDeadline takes a time of day for the next one to come.
func parseDeadline(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if after, err := time.ParseDuration(text); err == nil {
		return now.Add(after), nil
	}
	if clock, err := time.Parse("15:04", text); err == nil {
		at := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), 0, 0, now.Location())
		// A window that has just closed must not pass for tomorrow's.
		if now.Sub(at) > 12*time.Hour {
			at = at.AddDate(0, 0, 1)
		}
		return at, nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return at, fmt.Errorf("--deadline %q: give a duration such as 90m, a time of day such as 05:30, or a full time such as 2030-01-31T05:30:00Z", text)
	}
	return at, nil
}

// asker is nil without a terminal. Unlike a confirmation it asks even with --yes, and only no for an answer ends the
// run: a stray key during a long pause does not.
func (a *app) asker() func(context.Context, string) bool {
	if !isTerminal(a.Stdin) {
		return nil
	}
	return func(ctx context.Context, question string) bool {
		for {
			fmt.Fprintf(a.screen, "%s [y/n] ", question)
			answer, err := interruptible(ctx, a.readLine)
			fmt.Fprintln(a.screen)
			switch answer = strings.ToLower(strings.TrimSpace(answer)); {
			case err != nil, answer == "n", answer == "no":
				return false
			case answer == "y", answer == "yes":
				return true
			}
		}
	}
}
