// Package cli is the command line: flags, wiring and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// The exit codes.
const (
	exitOK      = 0
	exitError   = 1
	exitPending = 2
)

// System is everything outside the program.
type System struct {
	Args           []string // with the program's name
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(string) string

	// Tests replace SSH, exec, our own probes and the kubeconfig with these.
	OpenHost func(remote.Target) remote.Connection
	OpenPod  func(pod string) remote.Connection
	Outside  probe.Client
	API      *rest.Config
}

// app is one invocation.
type app struct {
	System
	name      string
	screen    *report.Screen
	out, errs report.Printer
	log       *slog.Logger
	closers   []func()
	answers   []string
	asked     int // of the answers, in this reading of the inventory
	attempt   record.Attempt
	warned    sync.Map

	given       request.Flags   // the table's flags, as they were typed or saved
	request     request.Request // what they mean
	sharedFlags *pflag.FlagSet  // those of every command

	inventory  ansible.Options
	limit      string
	timeout    int
	ask        struct{ password, becomePassword bool }
	kubeconfig struct{ path, context, management string }
	viaSSH     bool
	nodes      []*corev1.Node // that pods may reach
	pods       podOptions
	output     string
	verbosity  int
	logFile    string
	yes        bool
}

// Process is Main for a whole process, which also has signals to answer.
func Process(system System) int {
	// A closed terminal or pipe must not end the process in the middle of a handover.
	signal.Ignore(syscall.SIGPIPE)
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer restore()
	// The first signal asks for a safe stop. The second finds the default handler, and ends the process at once: that
	// handler is back before Main learns of the first, and so before it invites a second.
	stopping, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() {
		restore()
		stop()
	})
	return Main(stopping, system)
}

// Commands describes the command line, for the man pages and the reference.
func Commands() *cobra.Command { return (&app{name: "kpmigrate"}).rootCommand() }

// Main runs a command and returns its exit code. When ctx is cancelled, a run stops at the next safe point.
func Main(ctx context.Context, system System) int {
	a := &app{System: system, name: "kpmigrate"}
	if strings.HasPrefix(filepath.Base(system.Args[0]), "kubectl-") {
		a.name = "kubectl kpmigrate"
	}
	a.screen = report.NewScreen(system.Stderr, a.terminalSize())
	a.out = report.Printer{Out: system.Stdout, Colour: a.colours(system.Stdout)}
	a.errs = report.Printer{Out: a.screen, Colour: a.colours(system.Stderr)}
	root := a.rootCommand()
	root.SetArgs(system.Args[1:])
	root.SetIn(system.Stdin)
	root.SetOut(system.Stdout)
	root.SetErr(a.errs)
	err := root.ExecuteContext(ctx)
	for _, closeOne := range a.closers {
		closeOne()
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, usecase.ErrPending):
		return exitPending
	case !errors.Is(err, usecase.ErrReported):
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			err = errors.New("interrupted; nothing was changed")
		}
		a.errs.Error(err)
		if asksForJSON(system.Args[1:]) {
			_ = report.JSON(a.out, report.Failure{Error: report.ErrorText(err)}) // there is nowhere left to complain
		}
	}
	return exitError
}

// asksForJSON works on a command line that cobra gave up on before it reached -o.
func asksForJSON(args []string) bool {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	output := flags.StringP("output", "o", "", "")
	_ = flags.Parse(args) // what it understood is enough
	return *output == jsonFormat
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kpmigrate",
		Short: "Move kube-proxy between DaemonSet, static pod and none, node by node",
		Long: fmt.Sprintf(`Move kube-proxy between DaemonSet, static pod and none, node by node.

Exit codes:

  %d  done, or nothing to do
  %d  an error or a refusal
  %d  changes are pending (only with --detailed-exitcode)`, exitOK, exitError, exitPending),
		Version: buildVersion().Version,
		Example: `  kpmigrate status -i hosts.yaml
  kpmigrate plan -i hosts.yaml --mode nftables
  kpmigrate run -i hosts.yaml --mode nftables
  kpmigrate run -i hosts.yaml --proxy-version v1.34.3
  kpmigrate run -i hosts.yaml --set conntrack.maxPerCore=65536
  kpmigrate run -i hosts.yaml --to static
  kpmigrate rollback -i hosts.yaml`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: a.name},
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(command *cobra.Command, args []string) error {
			if err := a.setRequest(givenFlags(command.Flags())); err != nil {
				return err
			}
			a.attempt.By = a.who()
			a.attempt.Command = a.commandLine(command, args)
			if err := checkFormat(command.Name(), a.output); err != nil {
				return err
			}
			if a.timeout < 0 {
				return errors.New("--timeout must be above zero")
			}
			// Ansible reads this as every host, which a script whose variable is unset never meant.
			if command.Flags().Changed("limit") && a.limit == "" {
				return errors.New("--limit is empty: name some hosts, or leave it out to mean all of them")
			}
			return a.openLog()
		},
	}
	root.SetVersionTemplate(buildVersion().String() + "\n")
	root.SetFlagErrorFunc(explainFlagError)
	root.SetGlobalNormalizationFunc(otherSpellings)
	a.sharedFlags = root.PersistentFlags()
	a.sharedFlags.SortFlags = false
	underHeading(a.sharedFlags, hostsHeading, a.addAnsibleFlags)
	underHeading(a.sharedFlags, apiHeading, a.addAPIFlags)
	underHeading(a.sharedFlags, outputHeading, a.addOutputFlags)
	addRequestFlags(a.sharedFlags, everyCommandTakes)

	root.AddCommand(a.runCommand(), a.planCommand(), a.rollbackCommand(), a.statusCommand(), a.checkCommand(), a.historyCommand(),
		a.unlockCommand(), a.uninstallCommand(), a.inventoryCommand(), a.rbacCommand(), a.cronJobCommand(), a.versionCommand())
	a.addCompletions(root)
	adaptHelp(root, a.name)
	return root
}

func (a *app) addAPIFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.kubeconfig.path, "kubeconfig", "", "the kubeconfig `file` (default: as kubectl; with none, a control-plane host's, through SSH)")
	flags.StringVar(&a.kubeconfig.context, "context", "", "the `name` of the kubeconfig's context")
	flags.BoolVar(&a.viaSSH, "api-via-ssh", false, "use a control-plane host's admin kubeconfig even if there is one here")
	flags.StringVar(&a.kubeconfig.management, "management-kubeconfig", "", "the kubeconfig `file` of Cluster API's management cluster")
	a.pods.flags(flags)
}

func (a *app) addOutputFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&a.output, "output", "o", textFormat, "the `format`: text, json, markdown or prometheus")
	flags.CountVarP(&a.verbosity, "verbose", "v", "say more: -v for the inner steps, -vv for SSH, -vvv for API requests")
	flags.StringVar(&a.logFile, "log-file", "", "append all that -vvv would say to this `file`")
}
