// Package usecase holds what the commands do: each observes, plans, acts and reports, and knows nothing of flags.
package usecase

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
)

var (
	// ErrReported is a failure that has already been explained.
	ErrReported = errors.New("failed")
	// ErrPending is the answer of a dry run that was asked to fail on drift.
	ErrPending = errors.New("changes are pending")
)

// Console is how a use case talks to the operator.
type Console struct {
	Text, Errs report.Printer   // for results, and for progress
	Markdown   *report.Markdown // takes the place of Text for a plan or a check, if set
	Verbose    bool
	Screen     *report.Screen
	Log        *slog.Logger
	// Confirm asks. Without a terminal it agrees, unless unattended says why that needs --yes.
	Confirm func(ctx context.Context, question, unattended string) error
	// Ask is for a question in mid-run, and is nil without a terminal.
	Ask      func(ctx context.Context, question string) bool
	Attended bool // Confirm asks a person
	// Command spells out another command against the same cluster.
	Command func(name string, args ...string) string
}

// Session is a command's hosts and connections.
type Session struct {
	Console
	Attempt   record.Attempt // who, how and why
	Variables []string       // from -e, with files inlined
	// Reload reads the hosts again, with more variables, which those from -e beat, and other flags.
	Reload   func(ctx context.Context, variables []string, declared inventory.FromFlags) ([]inventory.Host, error)
	Hosts    []inventory.Host // within the limit
	AllHosts []inventory.Host
	Limit    string // empty unless it leaves hosts out
	Forks    int
	Timeout  time.Duration // for each wait

	Visit       func(host inventory.Host, use func(remote.Runner))
	Pods        *pods.Pods   // nil without --via-pods
	ThisMachine probe.Client // nil where it cannot make unseen connections
	KubeContext string       // the name of the kubeconfig's context; empty without one
	Config      *rest.Config
	API         kube.Client
	Management  *kube.Client

	podRoom              pods.Room // zero until findPodRoom
	awaitedServers       map[string]string
	narrowed, keepsHosts bool // to the hosts of an unfinished run
}

func (s *Session) limited() bool { return s.Limit != "" || s.narrowed }

// Waiting shows what the program waits for, until done is called.
func (c Console) Waiting(text string) (done func()) {
	progress := report.StartProgress(c.Screen, c.Errs.Colour, report.Work{Quiet: true})
	progress.Event(executor.Event{Kind: executor.Started, Text: text})
	return progress.Close
}

// source is where this command's facts come from.
func (s *Session) source() facts.Source {
	source := facts.Source{API: s.API.Reader, Hosts: s.Hosts, Limited: s.limited(), Forks: s.Forks, Visit: s.Visit, APIServers: s.apiServers}
	if s.Management != nil {
		source.Management = &s.Management.Reader
	}
	return source
}

// load reads the usual facts, and shows how far that is.
func (s *Session) load(ctx context.Context, needs facts.Needs) (*facts.World, error) {
	progress := report.StartProgress(s.Screen, s.Errs.Colour, report.Work{Hosts: len(s.Hosts), Steps: len(s.Hosts) + 1, Quiet: true})
	defer progress.Close()
	progress.Event(executor.Event{Kind: executor.Started, Text: "read the API, and wait for the hosts"})
	source := s.source()
	source.Visit = func(host inventory.Host, use func(remote.Runner)) {
		progress.Event(executor.Event{Kind: executor.Started, Host: host.Name, Text: "read the host"})
		s.Visit(host, use)
		progress.Event(executor.Event{Kind: executor.OK, Host: host.Name})
		progress.Event(executor.Event{Kind: executor.HostDone, Host: host.Name})
	}
	return facts.Load(ctx, source, needs)
}

func (s *Session) loadMore(ctx context.Context, w *facts.World, needs facts.Needs) error {
	defer s.Waiting("read what the plan needs")()
	return w.LoadMore(ctx, s.source(), needs)
}

// address lets the operator see that it is the cluster they meant.
func (s *Session) address(w *facts.World) string {
	address := cmp.Or(w.Address, s.Config.Host)
	if parsed, err := url.Parse(address); err == nil {
		return parsed.Redacted()
	}
	return address
}
