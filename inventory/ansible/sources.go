package ansible

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/ansible/internal/hostname"
	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// ErrNoSources is returned by Load when neither the options, the environment nor ansible.cfg name an inventory.
var ErrNoSources = errors.New("no inventory: name one with -i, write one with `kpmigrate inventory --from-cluster`, or take every Node with --via-pods")

const defaultSource = "/etc/ansible/hosts"

func (inv *Inventory) sourcePaths() []string {
	var paths []string
	for _, source := range inv.options.Sources {
		paths = append(paths, inv.config.expand(source))
	}
	if len(paths) > 0 {
		return paths
	}
	for _, source := range inv.config.list(inventorySetting) {
		paths = append(paths, inv.config.resolve(inventorySetting, source))
	}
	if len(paths) == 0 && exists(defaultSource) {
		return []string{defaultSource}
	}
	return paths
}

func isHostList(source string) bool { return strings.Contains(source, ",") && !exists(source) }

func (inv *Inventory) readSources(ctx context.Context) error {
	paths := inv.sourcePaths()
	if len(paths)+len(inv.options.MoreHosts) == 0 {
		return ErrNoSources
	}
	for _, source := range paths {
		var err error
		switch {
		case source == "":
			err = errors.New("-i needs a file, a directory or a list of hosts, but it is empty")
		case isHostList(source):
			err = inv.readHostList(source)
		case isDir(source):
			err = inv.readDirectory(ctx, source)
		case !exists(source) && !strings.ContainsRune(source, filepath.Separator):
			err = fmt.Errorf("%s: no such file or directory; to name a single host, add a comma after it", source)
		default:
			err = inv.readFile(ctx, source)
		}
		if err != nil {
			return err
		}
	}
	for file, hadHosts := range inv.constructed {
		if !hadHosts {
			inv.warnings.add("%s has no effect, as in Ansible: it sees only the hosts of the sources before it; give it a later name", file)
		}
	}
	for _, name := range inv.options.MoreHosts {
		inv.added[name] = inv.hosts[name] == nil
		if inv.added[name] {
			if err := inv.addHost(name, "", inv.ungrouped, notAFile("the cluster")); err != nil {
				return err
			}
		}
	}
	if err := inv.finish(); err != nil {
		return err
	}
	inv.addPlayGroups(inv.play.Groups)
	return nil
}

func (inv *Inventory) readHostList(list string) error {
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		name, port, _ := hostname.SplitPort(item)
		if strings.Contains(name, "[") {
			return fmt.Errorf("-i: host %q: a range works only in an inventory file", item)
		}
		if name != "" && inv.hosts[name] == nil {
			if err := inv.addHost(name, port, inv.ungrouped, notAFile("-i")); err != nil {
				return err
			}
		}
	}
	return nil
}

func (inv *Inventory) readDirectory(ctx context.Context, dir string) error {
	const ini = ".ini"
	extensions := inv.config.list(ignoreExtensionsSetting,
		".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ini, ".cfg", ".retry")
	ignored := []string{`^\.`, `^(host_vars|group_vars|vars_plugins)$`}
	// kubespray writes keys and a kubectl script into the inventory, and hides them with this in its own ansible.cfg.
	ignored = append(ignored, inv.config.list(ignorePatternsSetting, `^(artifacts|credentials)$`)...)
	for _, extension := range extensions {
		if extension != ini {
			ignored = append(ignored, regexp.QuoteMeta(extension)+"$")
		}
	}
	ignore, err := regexp.Compile(strings.Join(ignored, "|"))
	if err != nil {
		return fmt.Errorf("the setting inventory_ignore_patterns: %w", err)
	}
	files, err := filesUnder(dir, 0, func(name string, _ bool) bool { return !ignore.MatchString(name) })
	if err != nil {
		return err
	}
	var later []string // the *.ini files, and the constructed ones that follow them
	foundOthers := false
	for _, file := range files {
		if filepath.Ext(file) == ini && slices.Contains(extensions, ini) {
			later = append(later, file)
			continue
		}
		before := inv.assignments
		if err := inv.readFile(ctx, file); err != nil {
			// Ansible carries on past any file. A broken inventory would lose hosts or variables, so only a file that
			// is plainly something else is let go.
			if _, isConstructed := inv.constructed[file]; isConstructed {
				return err
			}
			if isProgram(file) || slices.Contains([]string{"", ini, ".yml", ".yaml", ".json", ".toml"}, filepath.Ext(file)) {
				return fmt.Errorf("%w (if the file is no inventory, add it to inventory_ignore_patterns in ansible.cfg)", err)
			}
			inv.warnings.add("not read as an inventory: %v", err)
		}
		if _, isConstructed := inv.constructed[file]; !isConstructed {
			foundOthers = foundOthers || inv.assignments > before
		} else if later != nil {
			later = append(later, file)
		}
	}
	// Older releases of Ansible skip *.ini in a directory, and newer ones do not. Where there is nothing else, the
	// user has a newer one.
	for _, file := range later {
		if !foundOthers {
			if err := inv.readFile(ctx, file); err != nil {
				return err
			}
		} else if filepath.Ext(file) == ini {
			inv.warnings.add("%s is skipped, as Ansible skips *.ini in a directory; name it with -i to use it", file)
		}
	}
	return nil
}

// filesUnder lists the files below a directory in name order. It follows links.
func filesUnder(dir string, depth int, keep func(name string, isDir bool) bool) ([]string, error) {
	const maxDepth = 16
	if depth > maxDepth {
		return nil, fmt.Errorf("%s: directories are nested more than %d deep; is there a loop of links?", dir, maxDepth)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, place{file: dir}.wrap(err)
	}
	var files []string
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch nested := isDir(path); {
		case !keep(entry.Name(), nested):
		case nested:
			below, err := filesUnder(path, depth+1, keep)
			if err != nil {
				return nil, err
			}
			files = append(files, below...)
		default:
			files = append(files, path)
		}
	}
	return files, nil
}

func (inv *Inventory) readFile(ctx context.Context, path string) error {
	if dir := filepath.Dir(path); !slices.Contains(inv.sourceDirs, dir) {
		defer func() { inv.sourceDirs = append(inv.sourceDirs, dir) }()
	}
	if isProgram(path) {
		return inv.readScript(ctx, path)
	}
	text, err := inv.secrets.readText(path)
	at := place{file: path}
	switch {
	case err != nil:
		return err
	case strings.HasPrefix(text, "#!/") && !looksLikeYAML(text):
		return at.errorf("this inventory script is not executable; run chmod +x on it")
	case filepath.Ext(path) == ".toml":
		return at.errorf("TOML inventories are not supported; %s", inv.exportHint())
	case looksLikeYAML(text):
		return inv.readYAML(ctx, text, at)
	}
	err = inv.readINI(text, at)
	if err != nil && slices.Contains([]string{".yml", ".yaml", ".json"}, filepath.Ext(path)) && !strings.Contains("\n"+text, "\n[") {
		if _, yamlErr := data.Parse(text); yamlErr != nil {
			return at.wrap(yamlErr) // with that name and no section, it was not meant as INI
		}
	}
	return err
}

var yamlStart = regexp.MustCompile(`^(---|%YAML|\{|[-?]\s|[^\s=\[]+\s*:(\s|$)|("[^"]*"|'[^']*')\s*:)`)

// looksLikeYAML goes by the first line, which cannot be valid in both formats. Ansible tries one after the other,
// and so cannot tell whose error to report.
func looksLikeYAML(text string) bool {
	for line := range strings.Lines(text) {
		if !data.IsComment(line) {
			return yamlStart.MatchString(strings.TrimSpace(line))
		}
	}
	return false
}
