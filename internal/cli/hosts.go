package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// loadInventory reads the inventory. The variables in weaker lose against those of -e.
func (a *app) loadInventory(ctx context.Context, weaker ...string) (*inventory.Inventory, error) {
	options := a.inventory
	options.Getenv = a.Getenv
	options.Timeout = time.Duration(a.timeout) * time.Second
	options.ExtraVars = slices.Concat(weaker, options.ExtraVars)
	options.AskVaultPassword = func() (string, error) { return a.askOnce(ctx, "Vault password: ") }
	a.asked = 0
	return inventory.Load(ctx, options)
}

// selection is the inventory's hosts, ready to log in to.
type selection struct {
	all     []inventory.Host
	inLimit []inventory.Host
	limit   string // empty unless it leaves hosts out
	forks   int    // from ansible.cfg, or zero
}

// mistakesShown bounds the hosts whose errors are listed. A mistake in a group is every member's.
const mistakesShown = 5

func (a *app) selectHosts(ctx context.Context, limit string, declared inventory.FromFlags, weaker ...string) (selection, error) {
	loaded, err := a.loadInventory(ctx, weaker...)
	if err != nil {
		return selection{}, err
	}
	if a.nodes != nil {
		loaded.ViaPods(a.nodes, a.pods.noSSH)
	}
	typed, err := a.askPasswords(ctx, loaded.Settings())
	if err != nil {
		return selection{}, err
	}
	names, err := loaded.Select("")
	if err != nil {
		return selection{}, err
	}
	selected, err := loaded.Select(limit)
	if err != nil {
		return selection{}, err
	}
	slices.Sort(selected)

	hosts := selection{forks: loaded.Settings().Forks}
	if len(selected) < len(names) {
		hosts.limit = limit
	}
	var mistakes *multierror.Error
	for _, name := range names {
		_, inLimit := slices.BinarySearch(selected, name)
		host, err := loaded.Reached(name)
		if err == nil {
			host, err = loaded.WithFlags(host, declared)
		}
		switch {
		case err == nil:
			host.Login = typed.fillIn(host.Login)
			hosts.all = append(hosts.all, host)
			if inLimit {
				hosts.inLimit = append(hosts.inLimit, host)
			}
		case errors.Is(err, ansible.ErrUnsupportedLogin):
			a.warn(err.Error()) // such as WinRM; the host's Node counts as one that was not read
		case inLimit && len(mistakes.WrappedErrors()) < mistakesShown:
			mistakes = multierror.Append(mistakes, err)
		}
	}
	for _, warning := range loaded.Warnings() {
		a.warn(warning)
	}
	return hosts, mistakes.ErrorOrNil()
}

// passwords are the answers to -k and -K.
type passwords struct{ login, become remote.Secret }

func (a *app) askPasswords(ctx context.Context, settings ansible.Settings) (passwords, error) {
	var typed passwords
	becomeQuestion := "BECOME password: "
	if a.ask.password || settings.AskPassword {
		answer, err := a.askOnce(ctx, "SSH password: ")
		if err != nil {
			return passwords{}, err
		}
		typed.login = remote.Secret(answer)
		becomeQuestion = "BECOME password[defaults to SSH password]: "
	}
	if a.ask.becomePassword || settings.AskBecomePassword {
		answer, err := a.askOnce(ctx, becomeQuestion)
		if err != nil {
			return passwords{}, err
		}
		typed.become = cmp.Or(remote.Secret(answer), typed.login)
	}
	return typed, nil
}

// fillIn uses the passwords where the inventory has none, as Ansible does.
func (p passwords) fillIn(login remote.Target) remote.Target {
	login.Password = cmp.Or(login.Password, p.login)
	login.Become.Password = cmp.Or(login.Become.Password, p.become)
	if login.Jump != nil {
		jump := *login.Jump // all hosts share the original
		jump.Password = cmp.Or(jump.Password, p.login)
		login.Jump = &jump
	}
	return login
}
