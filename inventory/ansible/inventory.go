// Package ansible reads inventories as Ansible does: sources, groups, precedence, vaults, templates, --limit and the
// login variables. It knows nothing of kube-proxy. docs/reference/inventory.md is its manual.
package ansible

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/memo"
	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// Limits, far above real use. Input past one is refused.
const (
	maxHosts       = 100_000
	maxGroups      = 100_000
	maxAssignments = 5_000_000 // memberships and variables, with ranges expanded
	maxGroupDepth  = 100
	maxFileSize    = 32 << 20
	maxListSize    = 512 << 20
	scriptTimeout  = 5 * time.Minute
)

// Options are the command line's part in loading an inventory.
type Options struct {
	Sources            []string // -i; when empty, ANSIBLE_INVENTORY or ansible.cfg names them
	MoreHosts          []string // these join the hosts of the sources, of which there may then be none
	ExtraVars          []string // -e
	PlaybookDir        string   // --playbook-dir: the last place for group_vars and host_vars; by default the working directory
	VaultPasswordFiles []string
	VaultIDs           []string // [LABEL@]FILE, or [LABEL@]prompt
	AskVault           bool
	AskVaultPassword   func() (string, error) // Load calls it once for AskVault, and for each prompt among the VaultIDs

	// These lose to variables, and beat the environment and ansible.cfg.
	User, KeyFile                        string
	Become                               bool
	Password, BecomePassword             string
	PasswordFile, BecomePasswordFile     string
	Connection, BecomeMethod, BecomeUser string
	SSHCommonArgs, SSHExtraArgs          string
	Timeout                              time.Duration

	Getenv func(string) string // nil means os.Getenv
}

// Settings are the choices in ansible.cfg and the environment that concern the whole run.
type Settings struct {
	Forks             int // 0 when unset
	AskPassword       bool
	AskBecomePassword bool
}

// Play is what the caller does with an inventory, in the place of a playbook.
type Play struct {
	Groups    [][]string // as by group_by: a group, and those whose hosts join it, so that its group_vars apply
	Variables []string   // those that it reads; a name that is nearly one draws a warning
}

// Inventory is a loaded inventory. It is safe for concurrent use.
type Inventory struct {
	*graph
	ctx      context.Context // Load's, since variables are evaluated later
	budget   *jinja.Budget
	options  Options
	play     Play
	config   *config
	settings Settings
	secrets  *secrets
	warnings *warnings

	sourceDirs  []string        // of the files read so far
	constructed map[string]bool // the files of that plugin, and whether each saw a host

	varsDirs  []*varsDir // beside each source, then the playbook directory
	extra     layer
	mergeMaps bool // hash_behaviour = merge

	added map[string]bool // the MoreHosts that no source has
	ties  map[*host][]*host

	documents       memo.Map[data.Value]
	documentSecrecy memo.Map[bool]
	groupMembers    memo.Map[data.Value]
	lint            sync.Once
}

// Load reads the inventory, its group_vars and host_vars, and the extra variables. It evaluates only the templates of
// constructed files.
func Load(ctx context.Context, o Options, play Play) (*Inventory, error) {
	if o.Getenv == nil {
		o.Getenv = os.Getenv
	}
	inv := &Inventory{
		ctx: ctx, budget: jinja.NewBudget(ctx, jinja.MaxTime),
		graph: newGraph(), options: o, play: play, warnings: &warnings{}, extra: layer{},
		constructed: map[string]bool{}, added: map[string]bool{}, ties: map[*host][]*host{},
	}
	for _, step := range []func(context.Context) error{
		inv.readConfig, inv.openSecrets, inv.readExtraVars, inv.readSources, inv.readVarsDirs,
	} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return inv, nil
}

// Groups returns the names of the groups, sorted.
func (inv *Inventory) Groups() []string { return slices.Sorted(maps.Keys(inv.groups)) }

// Members returns the hosts of a group and its descendants, with those that the play adds.
func (inv *Inventory) Members(name string) []string {
	var hosts []*host
	if g := inv.groups[name]; g != nil {
		hosts = hostsUnder(g)
	}
	return hostNames(distinct(append(hosts, inv.playGroups[name]...)))
}

// Added reports whether a host comes only from MoreHosts.
func (inv *Inventory) Added(name string) bool { return inv.added[name] }

// Tie makes every term of a limit that matches one host match another too. It must not run beside other calls.
func (inv *Inventory) Tie(one, other string) {
	inv.ties[inv.hosts[one]] = append(inv.ties[inv.hosts[one]], inv.hosts[other])
}

// Settings returns the settings for the whole run.
func (inv *Inventory) Settings() Settings { return inv.settings }

// playbookDir is empty when it is left to its default, the working directory.
func (inv *Inventory) playbookDir() string {
	return cmp.Or(inv.options.PlaybookDir, inv.config.path(playbookDirSetting))
}
