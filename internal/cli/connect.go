package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/host/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/connect"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/ssh"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// defaultForks is far above Ansible's 5, because a host costs us one goroutine and not a process.
const defaultForks = 50

// warn says each thing once.
func (a *app) warn(message string) {
	if _, said := a.warned.LoadOrStore(message, true); !said {
		a.errs.Say("warning: %s", message)
	}
}

// kubeContext is the kubeconfig's context: the one that the inventory names, which --context may not contradict.
func (a *app) kubeContext(hosts []inventory.Host) (string, error) {
	name, source := a.kubeconfig.context, "--context"
	for _, host := range hosts {
		if named := host.Context; named.Value != "" && name == "" {
			name, source = named.Value, "host "+host.Name
		} else if named.Value != "" && named.Value != name {
			return "", fmt.Errorf("%s says that host %s is in the context %q, but %s says %q: an inventory is one cluster. "+
				"If your kubeconfig has another name for it, pass -e kube_context=NAME", named.Origin(), host.Name, named.Value, source, name)
		}
	}
	return name, nil
}

func (a *app) loadInventory(ctx context.Context, weaker ...string) (*inventory.Inventory, error) {
	options := a.inventory
	options.Getenv, options.Timeout = a.Getenv, time.Duration(a.timeout)*time.Second
	options.ExtraVars = slices.Concat(weaker, options.ExtraVars)
	options.AskVaultPassword = func() (string, error) { return a.askOnce(ctx, "Vault password: ") }
	a.asked = 0
	return inventory.Load(ctx, options)
}

// open connects to the API. Unless needsHosts is set, it does without an inventory.
func (a *app) open(ctx context.Context, needsHosts bool) (*usecase.Session, error) {
	s := &usecase.Session{Console: a.console(), Attempt: a.attempt, Timeout: a.request.WaitTimeout, Variables: variables.Inlined(a.inventory.ExtraVars)}
	s.Reload = func(ctx context.Context, weaker []string, declared inventory.FromFlags) ([]inventory.Host, error) {
		var again usecase.Session
		_, err := a.selectHosts(ctx, &again, declared, weaker...)
		return again.Hosts, err
	}
	limit := a.limit
	if a.pods.allowed { // the Nodes are yet to join the inventory, which may say where to find them
		a.limit, needsHosts = "", false
	} else if a.pods != (podOptions{}) {
		return nil, errors.New("--no-ssh and --pod-image go with --via-pods")
	}
	all, err := a.selectHosts(ctx, s, a.request.Declared())
	a.limit = limit
	if err != nil && (needsHosts || !errors.Is(err, ansible.ErrNoSources)) {
		return nil, err
	}
	s.AllHosts, s.ThisMachine = all, a.Outside
	open := a.OpenHost
	if open == nil {
		s.ThisMachine = probe.ThisMachine()
		options := ssh.Options{Warn: a.warn, Log: slog.New(raised{a.log.Handler(), sshLevel})}
		if isTerminal(a.Stdin) {
			options.Prompt = func(question string) (string, error) { return a.askSecret(ctx, question) }
		}
		dialer := ssh.NewDialer(options)
		defer func() { a.closers = append(a.closers, func() { dialer.Close() }) }()
		open = func(target remote.Target) connect.Connection { return dialer.To(target) }
	}
	connections := connect.NewHosts(open)
	a.closers = append(a.closers, connections.Close)
	s.Visit = connections.Visit
	s.Forks = cmp.Or(a.request.Forks, s.Forks, defaultForks)

	kubeContext, err := a.kubeContext(all)
	if err != nil {
		return nil, err
	}
	if s.Config = a.API; s.Config == nil && !a.viaSSH {
		s.Config, s.KubeContext, err = connect.Kubeconfig(a.kubeconfig.path, kubeContext)
		if err != nil {
			return nil, err
		}
	}
	if s.Config == nil && a.pods.allowed {
		return nil, errors.New("--via-pods needs a kubeconfig of your own: pass --kubeconfig FILE, and not --api-via-ssh")
	}
	if s.Config == nil && len(all) == 0 {
		return nil, errors.New("there is no kubeconfig and no inventory: pass --kubeconfig FILE or -i hosts.yaml")
	}
	if s.Config == nil {
		defer s.Waiting("find the API through a control-plane host")()
		if s.Config, err = connections.ThroughSSH(ctx, all, s.Forks); err != nil {
			return nil, err
		}
	}
	if s.API, err = kube.NewClient(s.Config, a.request.WaitTimeout, a.log); err != nil {
		return nil, err
	}
	if a.pods.allowed {
		if err := a.usePods(ctx, s); err != nil {
			return nil, err
		}
	}
	if a.kubeconfig.management == "" {
		return s, nil
	}
	config, _, err := connect.Kubeconfig(a.kubeconfig.management, "")
	if err != nil {
		return nil, err
	}
	management, err := kube.NewClient(config, a.request.WaitTimeout, a.log)
	s.Management = &management
	return s, err
}

// selectHosts sets the hosts within the limit, and returns all that could lead to the API.
func (a *app) selectHosts(ctx context.Context, s *usecase.Session, declared inventory.FromFlags, weaker ...string) (all []inventory.Host, err error) {
	loaded, err := a.loadInventory(ctx, weaker...)
	if err != nil {
		return nil, err
	}
	if a.nodes != nil {
		loaded.ViaPods(a.nodes, a.pods.noSSH)
	}
	settings := loaded.Settings()
	s.Forks = cmp.Or(s.Forks, settings.Forks)
	password, becomePassword, err := a.askPasswords(ctx, settings)
	if err != nil {
		return nil, err
	}
	names, err := loaded.Select("")
	if err != nil {
		return nil, err
	}
	selected, err := loaded.Select(a.limit)
	if err != nil {
		return nil, err
	}
	if len(selected) < len(names) {
		s.Limit = a.limit
	}
	slices.Sort(selected)
	var mistakes *multierror.Error
	for _, name := range names {
		_, inLimit := slices.BinarySearch(selected, name)
		host, err := loaded.Reached(name)
		if err == nil {
			host, err = loaded.WithFlags(host, declared)
		}
		if errors.Is(err, ansible.ErrUnsupportedLogin) {
			// Such as a Windows node. Its Node counts as one that was not read.
			a.warn(err.Error())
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
			s.Hosts = append(s.Hosts, host)
		}
	}
	for _, warning := range loaded.Warnings() {
		a.warn(warning)
	}
	return all, mistakes.ErrorOrNil()
}

func (a *app) askPasswords(ctx context.Context, settings ansible.Settings) (password, becomePassword remote.Secret, err error) {
	var answer string
	question := "BECOME password: "
	if a.ask.password || settings.AskPassword {
		if answer, err = a.askOnce(ctx, "SSH password: "); err != nil {
			return "", "", err
		}
		password, question = remote.Secret(answer), "BECOME password[defaults to SSH password]: "
	}
	if a.ask.becomePassword || settings.AskBecomePassword {
		answer, err = a.askOnce(ctx, question)
		becomePassword = cmp.Or(remote.Secret(answer), password)
	}
	return password, becomePassword, err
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
