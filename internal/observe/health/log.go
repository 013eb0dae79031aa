package health

import (
	"cmp"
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
	// firstAnswer is far longer than a working API server takes to send one Node.
	firstAnswer = 30 * time.Second
)

// CannotUseAPI reports whether a log shows any failure to use the API, which is telling before a first sync.
func CannotUseAPI(log string) bool { return refusal.MatchString(log) || noRoute.MatchString(log) }

// judgeStart looks in the log of a proxy that has not synced for signs that it cannot use the API. Each line starts
// with its time.
//
// From 1.35 a refused connection leaves no line at the default level, since the first request is a watch, which
// client-go tries again in silence (isWatchErrorRetriable in its tools/cache/reflector.go). All that shows is a wait for
// the proxy's own Node that does not end.
func judgeStart(log string, now time.Time) Verdict {
	if cause := cmp.Or(refusal.FindString(log), noRoute.FindString(log)); cause != "" {
		return fault(Connection, "kube-proxy has never synced, and its log says that it cannot use the API server (%s)", cause)
	}
	if strings.Contains(log, "Caches are synced") {
		return Verdict{}
	}
	for line := range strings.Lines(log) {
		began, dated := timeOf(line)
		if dated && strings.Contains(line, "Waiting for caches to sync") && now.Sub(began) > firstAnswer {
			return fault(Connection, "kube-proxy has never synced, and still waits for its first answer from the API server")
		}
	}
	return Verdict{}
}

// judgeLog finds watches that keep failing. Each line starts with its time.
func judgeLog(log string, now time.Time) Verdict {
	const keepsFailing = "kube-proxy keeps failing to watch the API (%s), so Services go stale"
	if cause := lastingFailure(log, refusal, passingRefusal, now); cause != "" {
		return fault(Process, keepsFailing, cause)
	}
	if cause := lastingFailure(log, noRoute, passingOutage, now); cause != "" {
		return fault(Connection, keepsFailing, cause)
	}
	return Verdict{}
}

// lastingFailure returns the cause of a series of failures that is longer than passing and still goes on, or nothing.
func lastingFailure(log string, causes *regexp.Regexp, passing time.Duration, now time.Time) (cause string) {
	var first, last time.Time
	for line := range strings.Lines(log) {
		at, dated := timeOf(line)
		if !dated || !watchFailure.MatchString(line) || !causes.MatchString(line) {
			continue
		}
		if at.Sub(last) > longestRetry {
			first = at
		}
		last, cause = at, causes.FindString(line)
	}
	if now.Sub(last) >= longestRetry || last.Sub(first) <= passing {
		return ""
	}
	return cause
}

func timeOf(line string) (at time.Time, dated bool) {
	stamp, _, _ := strings.Cut(line, " ")
	at, err := time.Parse(time.RFC3339Nano, stamp)
	return at, err == nil
}
