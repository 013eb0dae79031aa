package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/act/record"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/connect"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/ssh"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// defaultForks is far above Ansible's 5, because a host costs us one goroutine and not a process.
const defaultForks = 50

// session is a command's inventory and connections.
type session struct {
	*app
	hosts       []inventory.Host // within the limit
	limited     bool
	connections *connect.Hosts
	config      *rest.Config
	api         kube.Client
	management  *kube.Client

	awaitedServers map[string]string
}

func (a *app) warn(message string) { a.errs.Say("warning: %s", message) }

func (a *app) loadInventory(ctx context.Context) (*inventory.Inventory, error) {
	options := a.inventory
	options.Getenv, options.Timeout = a.Getenv, time.Duration(a.timeout)*time.Second
	if a.ask.vaultPassword {
		options.AskVaultPassword = func() (string, error) { return a.askSecret(ctx, "Vault password: ") }
	}
	return inventory.Load(ctx, options)
}

// open connects to the API. Unless needsHosts is set, it does without an inventory.
func (a *app) open(ctx context.Context, needsHosts bool) (*session, error) {
	s := &session{app: a}
	all, err := s.selectHosts(ctx)
	if err != nil && (needsHosts || !errors.Is(err, inventory.ErrNoSources)) {
		return nil, err
	}
	open := a.OpenHost
	if open == nil {
		options := ssh.Options{Warn: a.warn, Log: slog.New(raised{a.log.Handler(), sshLevel})}
		if isTerminal(a.Stdin) {
			options.Prompt = func(question string) (string, error) { return a.askSecret(ctx, question) }
		}
		dialer := ssh.NewDialer(options)
		defer func() { a.closers = append(a.closers, func() { dialer.Close() }) }()
		open = func(target remote.Target) connect.Host { return dialer.Host(target) }
	}
	s.connections = connect.NewHosts(open)
	a.closers = append(a.closers, s.connections.Close)
	a.forks = cmp.Or(a.forks, defaultForks)

	if s.config = a.API; s.config == nil && !a.viaSSH {
		if s.config, err = connect.Kubeconfig(a.kubeconfig.path, a.kubeconfig.context); err != nil {
			return nil, err
		}
	}
	if s.config == nil && len(all) == 0 {
		return nil, errors.New("there is no kubeconfig and no inventory: pass --kubeconfig FILE or -i hosts.yaml")
	}
	if s.config == nil {
		defer a.waiting("find the API through a control-plane host")()
		if s.config, err = s.connections.ThroughSSH(ctx, all, a.forks); err != nil {
			return nil, err
		}
	}
	if s.api, err = kube.NewClient(s.config, a.waitTimeout, a.log); err != nil || a.kubeconfig.management == "" {
		return s, err
	}
	config, err := connect.Kubeconfig(a.kubeconfig.management, "")
	if err != nil {
		return nil, err
	}
	management, err := kube.NewClient(config, a.waitTimeout, a.log)
	s.management = &management
	return s, err
}

// selectHosts sets the hosts within the limit, and returns all that could lead to the API.
func (s *session) selectHosts(ctx context.Context) (all []inventory.Host, err error) {
	loaded, err := s.loadInventory(ctx)
	if err != nil {
		return nil, err
	}
	settings := loaded.Settings()
	s.forks = cmp.Or(s.forks, settings.Forks)
	password, becomePassword, err := s.askPasswords(ctx, settings)
	if err != nil {
		return nil, err
	}
	names, err := loaded.Select("")
	if err != nil {
		return nil, err
	}
	selected, err := loaded.Select(s.limit)
	if err != nil {
		return nil, err
	}
	s.limited = len(selected) < len(names)
	slices.Sort(selected)
	var mistakes *multierror.Error
	for _, name := range names {
		_, inLimit := slices.BinarySearch(selected, name)
		host, err := loaded.Host(name)
		if errors.Is(err, inventory.ErrUnsupportedLogin) {
			// Such as a Windows node. Its Node counts as one that was not read.
			s.warn(err.Error())
			continue
		}
		if err != nil {
			// A mistake in a group is every member's, so a few examples will do.
			if inLimit && (mistakes == nil || mistakes.Len() < 5) {
				mistakes = multierror.Append(mistakes, err)
			}
			continue
		}
		host.Login.Password = cmp.Or(host.Login.Password, password)
		if host.Login.Jump != nil {
			jump := *host.Login.Jump
			jump.Password, host.Login.Jump = cmp.Or(jump.Password, password), &jump
		}
		host.Login.Become.Password = cmp.Or(host.Login.Become.Password, becomePassword)
		if all = append(all, host); inLimit {
			s.hosts = append(s.hosts, host)
		}
	}
	for _, warning := range loaded.Warnings() {
		s.warn(warning)
	}
	return all, mistakes.ErrorOrNil()
}

func (s *session) askPasswords(ctx context.Context, settings inventory.Settings) (password, becomePassword remote.Secret, err error) {
	var answer string
	question := "BECOME password: "
	if s.ask.password || settings.AskPassword {
		if answer, err = s.askSecret(ctx, "SSH password: "); err != nil {
			return "", "", err
		}
		password, question = remote.Secret(answer), "BECOME password[defaults to SSH password]: "
	}
	if s.ask.becomePassword || settings.AskBecomePassword {
		answer, err = s.askSecret(ctx, question)
		becomePassword = cmp.Or(remote.Secret(answer), password)
	}
	return password, becomePassword, err
}

// gather reads every host's rules unless it is given cleans.
func (s *session) gather(ctx context.Context, cleans func(record.Record, inventory.Host) bool) (*facts.World, error) {
	progress := report.StartProgress(s.screen, s.errs.Colour, report.Work{Hosts: len(s.hosts), Steps: len(s.hosts) + 1, Quiet: true})
	defer progress.Close()
	progress.Event(executor.Event{Kind: executor.Started, Text: "read the API, and wait for the hosts"})
	source := facts.Source{API: s.api.Reader, Hosts: s.hosts, Limited: s.limited, Forks: s.forks, Cleans: cleans}
	source.Visit = func(host inventory.Host, use func(remote.Runner)) {
		progress.Event(executor.Event{Kind: executor.Started, Host: host.Name, Text: "read the host"})
		s.connections.Visit(host, use)
		progress.Event(executor.Event{Kind: executor.OK, Host: host.Name})
		progress.Event(executor.Event{Kind: executor.HostDone, Host: host.Name})
	}
	if s.management != nil {
		source.Management = &s.management.Reader
	}
	return facts.Gather(ctx, source)
}

// introduce lets the operator see that it is the cluster they meant.
func (s *session) introduce(w *facts.World) {
	address := cmp.Or(w.Address, s.config.Host)
	if parsed, err := url.Parse(address); err == nil {
		address = parsed.Redacted()
	}
	s.text().Cluster(address, w.Version)
}

// who names the operator in the lock and the record.
func (a *app) who() string {
	name := cmp.Or(a.Getenv("SUDO_USER"), a.Getenv("USER"))
	if name == "" {
		if current, err := user.Current(); err == nil {
			name = current.Username
		}
	}
	host, _ := os.Hostname() // it is only a label
	return fmt.Sprintf("%s@%s", cmp.Or(name, "unknown"), cmp.Or(a.Getenv("HOSTNAME"), host))
}
