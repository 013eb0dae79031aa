package ansible

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/jinja"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// sources lists, weakest first and apart by spaces, where a setting can be made: "section.key" is in ansible.cfg,
// and a name in capitals is in the environment.
type sources string

const (
	inventorySetting        sources = "defaults.inventory ANSIBLE_INVENTORY"
	playbookDirSetting      sources = "defaults.playbook_dir ANSIBLE_PLAYBOOK_DIR"
	ignoreExtensionsSetting sources = "defaults.inventory_ignore_extensions inventory.ignore_extensions ANSIBLE_INVENTORY_IGNORE"
	ignorePatternsSetting   sources = "defaults.inventory_ignore_patterns inventory.ignore_patterns ANSIBLE_INVENTORY_IGNORE_REGEX"
	varsExtensionsSetting   sources = "defaults.yaml_valid_extensions ANSIBLE_YAML_FILENAME_EXT"
	hashBehaviourSetting    sources = "defaults.hash_behaviour ANSIBLE_HASH_BEHAVIOUR"
	patternMismatchSetting  sources = "inventory.host_pattern_mismatch ANSIBLE_HOST_PATTERN_MISMATCH"
	vaultFileSetting        sources = "defaults.vault_password_file ANSIBLE_VAULT_PASSWORD_FILE"
	vaultIdentitiesSetting  sources = "defaults.vault_identity_list ANSIBLE_VAULT_IDENTITY_LIST"
	passwordFileSetting     sources = "defaults.connection_password_file ANSIBLE_CONNECTION_PASSWORD_FILE"
	becomeFileSetting       sources = "defaults.become_password_file ANSIBLE_BECOME_PASSWORD_FILE"
	forksSetting            sources = "defaults.forks ANSIBLE_FORKS"
	askPassSetting          sources = "defaults.ask_pass ANSIBLE_ASK_PASS"
	askBecomePassSetting    sources = "privilege_escalation.become_ask_pass ANSIBLE_BECOME_ASK_PASS"
)

// config is ansible.cfg and the environment.
type config struct {
	values layer // by "section.key"
	getenv func(string) string
}

func (inv *Inventory) readConfig(ctx context.Context) error {
	c := &config{values: layer{}, getenv: inv.options.Getenv}
	inv.config = c
	if file := inv.findConfig(); file != "" {
		text, err := readText(ctx, file)
		if err != nil {
			return err
		}
		if err := c.parse(text, file); err != nil {
			return err
		}
	}
	inv.mergeMaps = c.text(hashBehaviourSetting) == "merge"
	if v := c.find(forksSetting); v != nil {
		forks, err := strconv.Atoi(c.text(forksSetting))
		if err != nil || forks < 1 {
			return v.at.errorf("%s must be a whole number above 0", v.name)
		}
		inv.settings.Forks = forks
	}
	var err error
	inv.settings.AskPassword, err = c.flag(askPassSetting)
	if err != nil {
		return err
	}
	inv.settings.AskBecomePassword, err = c.flag(askBecomePassSetting)
	return err
}

func (inv *Inventory) findConfig() string {
	const name = "ansible.cfg"
	if named := inv.config.expand(inv.options.Getenv("ANSIBLE_CONFIG")); named != "" {
		if isDir(named) {
			named = filepath.Join(named, name)
		}
		if exists(named) {
			return named
		}
	}
	if exists(name) {
		if !workingDirIsPublic() {
			return name
		}
		inv.warnings.add("./%s is ignored, as Ansible ignores it: anyone can write to this directory; set ANSIBLE_CONFIG to use it", name)
	}
	for _, file := range []string{inv.config.expand("~/." + name), "/etc/ansible/" + name} {
		if exists(file) {
			return file
		}
	}
	return ""
}

var configComment = regexp.MustCompile(`\s;.*`)

// parse follows Python's configparser: only ";" starts a comment after a value, and a deeper line continues one.
func (c *config) parse(text, file string) error {
	var section string
	var last *Variable
	var lastIndent int
	for i, raw := range strings.Split(text, "\n") {
		if data.IsComment(raw) {
			continue
		}
		at := place{file: file, line: i + 1}
		line := strings.TrimSpace(configComment.ReplaceAllString(raw, ""))
		indent := len(raw) - len(strings.TrimLeft(raw, " \t"))
		separator, bracket := strings.IndexAny(line, "=:"), strings.LastIndex(line, "]")
		switch {
		case last != nil && indent > lastIndent:
			last.Value = fmt.Sprint(last.Value, "\n", line)
		case line[0] == '[' && bracket > 1:
			section, last = line[1:bracket], nil
		case section == "":
			return at.errorf("a setting needs a section such as [defaults] above it")
		case separator < 1:
			return at.errorf("expected key = value")
		default:
			name := section + "." + strings.ToLower(strings.TrimSpace(line[:separator]))
			c.values.set(name, strings.TrimSpace(line[separator+1:]), at)
			last, lastIndent = c.values[name], indent
		}
	}
	return nil
}

// find returns the strongest source that is set, with text for its value.
func (c *config) find(s sources) *Variable {
	var found *Variable
	for name := range strings.FieldsSeq(string(s)) {
		if v := c.values[name]; v != nil {
			found = &Variable{name: name, Value: data.Unquote(strings.TrimSpace(v.Value.(string))), at: v.at}
		} else if !strings.Contains(name, ".") {
			if text := c.getenv(name); text != "" {
				found = &Variable{name: name, Value: text, at: notAFile("the environment")}
			}
		}
	}
	return found
}

func (c *config) text(s sources) string {
	if v := c.find(s); v != nil {
		return v.Value.(string)
	}
	return ""
}

func (c *config) flag(s sources) (bool, error) {
	v := c.find(s)
	if v == nil {
		return false, nil
	}
	value, ok := data.Bool(v.Value)
	if !ok {
		return false, v.at.errorf("%s must be true or false", v.name)
	}
	return value, nil
}

func (c *config) list(s sources, fallback ...string) []string {
	if c.find(s) == nil {
		return fallback
	}
	var items []string
	for item := range strings.SplitSeq(c.text(s), ",") {
		item = data.Unquote(strings.TrimSpace(item))
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (c *config) path(s sources) string { return c.resolve(s, c.text(s)) }

// resolve expands a path from a setting. One in ansible.cfg is relative to that file.
func (c *config) resolve(s sources, path string) string {
	if path == "" {
		return ""
	}
	return c.find(s).at.resolve(c.expand(path))
}

// expand replaces a leading ~ and the environment variables that are set.
func (c *config) expand(path string) string {
	return jinja.ExpandUser(jinja.ExpandVars(path, c.getenv), c.getenv)
}
