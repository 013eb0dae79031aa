package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/user"

	"github.com/kpmigrate/kpmigrate/internal/base/variables"
	"github.com/kpmigrate/kpmigrate/internal/connect"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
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
	_, said := a.warned.LoadOrStore(message, true)
	if !said {
		a.errs.Say("warning: %s", message)
	}
}

// open reads the inventory and connects to the API. Unless needsHosts is set, it does without an inventory.
func (a *app) open(ctx context.Context, needsHosts bool) (*usecase.Session, error) {
	hosts, err := a.firstSelection(ctx, needsHosts)
	if err != nil {
		return nil, err
	}
	s := &usecase.Session{
		Console:   a.console(),
		Attempt:   a.attempt,
		Timeout:   a.request.WaitTimeout,
		Forks:     cmp.Or(a.request.Forks, hosts.forks, defaultForks),
		Variables: variables.Inlined(a.inventory.ExtraVars),
		Reload:    a.reload,
	}
	connections := a.connectToHosts(ctx, s, len(hosts.inLimit))
	if err := a.connectToAPI(ctx, s, connections, hosts.all); err != nil {
		return nil, err
	}
	if a.pods.allowed {
		a.usePods(s)
		hosts, err = a.selectWithNodes(ctx, s)
		if err != nil {
			return nil, err
		}
	}
	s.Hosts = hosts.inLimit
	s.AllHosts = hosts.all
	s.Limit = hosts.limit
	return s, a.connectToManagement(s)
}

// firstSelection is the hosts as the inventory alone has them. With --via-pods it only serves to find the API: the
// Nodes are yet to join, and the limit may name one of those.
func (a *app) firstSelection(ctx context.Context, needsHosts bool) (selection, error) {
	limit := a.limit
	switch {
	case a.pods.allowed:
		limit = ""
		needsHosts = false
	case a.pods.noSSH || a.pods.image != "":
		return selection{}, errors.New("--no-ssh and --pod-image go with --via-pods")
	}
	hosts, err := a.selectHosts(ctx, limit, a.request.Declared())
	if errors.Is(err, ansible.ErrNoSources) && !needsHosts {
		return hosts, nil
	}
	return hosts, err
}

func (a *app) reload(ctx context.Context, weaker []string, declared inventory.FromFlags) ([]inventory.Host, error) {
	hosts, err := a.selectHosts(ctx, a.limit, declared, weaker...)
	return hosts.inLimit, err
}

// connectToHosts lets the session visit so many hosts. A host is dialled at its first visit.
func (a *app) connectToHosts(ctx context.Context, s *usecase.Session, count int) *connect.Hosts {
	open := a.OpenHost
	s.ThisMachine = a.Outside
	var dialer *ssh.Dialer
	if open == nil {
		options := ssh.Options{Warn: a.warn, Log: slog.New(raised{a.log.Handler(), sshLevel})}
		if isTerminal(a.Stdin) {
			options.Prompt = func(question string) (string, error) { return a.askSecret(ctx, question) }
		}
		dialer = ssh.NewDialer(options)
		open = func(target remote.Target) remote.Connection { return dialer.To(target) }
		s.ThisMachine = probe.ThisMachine()
	}
	connections := connect.NewHosts(open, count)
	s.Visit = connections.Visit
	a.closers = append(a.closers, func() {
		connections.Close()
		if dialer != nil {
			dialer.Close()
		}
	})
	return connections
}

// connectToAPI uses the operator's kubeconfig, or without one that of a control-plane host, through SSH.
func (a *app) connectToAPI(ctx context.Context, s *usecase.Session, connections *connect.Hosts, hosts []inventory.Host) error {
	kubeContext, err := a.kubeContext(hosts)
	if err != nil {
		return err
	}
	s.Config = a.API
	if s.Config == nil && !a.viaSSH {
		s.Config, s.KubeContext, err = connect.Kubeconfig(a.kubeconfig.path, kubeContext)
	}
	switch {
	case err != nil || s.Config != nil:
	case a.pods.allowed:
		err = errors.New("--via-pods needs a kubeconfig of your own: pass --kubeconfig FILE, and not --api-via-ssh")
	case len(hosts) == 0:
		err = errors.New("there is no kubeconfig and no inventory: pass --kubeconfig FILE or -i hosts.yaml")
	default:
		done := s.Waiting("find the API through a control-plane host")
		s.Config, err = connections.ThroughSSH(ctx, hosts, s.Forks)
		done()
	}
	if err != nil {
		return err
	}
	s.API, err = kube.NewClient(s.Config, a.request.WaitTimeout, a.log)
	return err
}

// kubeContext is the kubeconfig's context: the one that the inventory names, which --context may not contradict.
func (a *app) kubeContext(hosts []inventory.Host) (string, error) {
	name, source := a.kubeconfig.context, "--context"
	for _, host := range hosts {
		named := host.Context
		switch {
		case named.Value == "" || named.Value == name:
		case name == "":
			name, source = named.Value, "host "+host.Name
		default:
			return "", fmt.Errorf("%s says that host %s is in the context %q, but %s says %q: an inventory is one cluster. "+
				"If your kubeconfig has another name for it, pass -e kube_context=NAME", named.Origin(), host.Name, named.Value, source, name)
		}
	}
	return name, nil
}

func (a *app) connectToManagement(s *usecase.Session) error {
	if a.kubeconfig.management == "" {
		return nil
	}
	config, _, err := connect.Kubeconfig(a.kubeconfig.management, "")
	if err != nil {
		return err
	}
	management, err := kube.NewClient(config, a.request.WaitTimeout, a.log)
	s.Management = &management
	return err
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
