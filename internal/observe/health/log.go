package health

import (
	"regexp"
	"strings"
	"time"
)

var (
	watchFailure = regexp.MustCompile(`Failed to watch|failed to list|Failed to retrieve node info`)
	refusal      = regexp.MustCompile(`Unauthorized|forbidden|x509: [a-z ]*[a-z]`)
	noRoute      = regexp.MustCompile(`connection refused|no route to host|network is unreachable|no such host|i/o timeout|connection lost`)
)

const (
	// longestRetry is a little more than client-go's longest back-off, so an older failure has been overcome.
	longestRetry = 75 * time.Second
	// An API server that starts refuses everyone for a moment, and one that restarts is away for a while.
	passingRefusal, passingOutage = 10 * time.Second, 2 * time.Minute
)

// CannotUseAPI reports whether a log shows any failure to use the API, which is telling before a first sync.
func CannotUseAPI(log string) bool { return refusal.MatchString(log) || noRoute.MatchString(log) }

// judgeLog finds watches that keep failing. Each line starts with its time.
func judgeLog(log string, now time.Time) Verdict {
	for _, sort := range []struct {
		pattern *regexp.Regexp
		passing time.Duration
		kind    Kind
	}{{refusal, passingRefusal, Process}, {noRoute, passingOutage, Connection}} {
		var first, last time.Time
		var cause string
		for line := range strings.Lines(log) {
			stamp, _, _ := strings.Cut(line, " ")
			at, err := time.Parse(time.RFC3339Nano, stamp)
			if err != nil || !watchFailure.MatchString(line) || !sort.pattern.MatchString(line) {
				continue
			}
			if at.Sub(last) > longestRetry {
				first = at
			}
			last, cause = at, sort.pattern.FindString(line)
		}
		if now.Sub(last) < longestRetry && last.Sub(first) > sort.passing {
			return fault(sort.kind, "kube-proxy keeps failing to watch the API (%s), so Services go stale", cause)
		}
	}
	return Verdict{}
}
