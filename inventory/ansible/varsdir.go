package ansible

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/inventory/internal/data"
)

// varsDir is the group_vars and host_vars of one directory, by group and by host.
type varsDir struct{ groups, hosts map[string]layer }

func (inv *Inventory) readVarsDirs(ctx context.Context) (err error) {
	var dirs []string
	for _, source := range inv.sourcePaths() {
		if isDir(source) {
			dirs = append(dirs, source)
		} else if !isHostList(source) {
			dirs = append(dirs, filepath.Dir(source))
		}
	}
	if named := inv.playbookDir(); named != "" {
		dirs = append(dirs, named)
	} else if !workingDirIsPublic() || slices.ContainsFunc(dirs, func(dir string) bool { return absolute(dir) == absolute(".") }) {
		dirs = append(dirs, ".")
	} else if isDir("group_vars") || isDir("host_vars") {
		inv.warnings.add("./group_vars and ./host_vars are ignored: anyone can write to this directory; set ANSIBLE_PLAYBOOK_DIR=. to use them")
	}
	inv.varsDirs, err = inv.readVarsIn(ctx, dirs)
	return err
}

func (inv *Inventory) readVarsIn(ctx context.Context, dirs []string) (read []*varsDir, _ error) {
	// Like Ansible, leave the files of empty groups unread: they may be encrypted with another password.
	used := map[string]bool{inv.all.name: true}
	for _, h := range inv.hostOrder {
		for _, g := range h.playGroups {
			used[g.name] = true
		}
	}
	for i, dir := range dirs {
		if slices.ContainsFunc(dirs[i+1:], func(later string) bool { return absolute(later) == absolute(dir) }) {
			continue // reading it again later overrides all that it would set now
		}
		groups, err := inv.readVars(ctx, filepath.Join(dir, "group_vars"), func(name string) bool { return used[name] })
		if err != nil {
			return nil, err
		}
		hosts, err := inv.readVars(ctx, filepath.Join(dir, "host_vars"), func(name string) bool { return inv.hosts[name] != nil })
		if err != nil {
			return nil, err
		}
		read = append(read, &varsDir{groups: groups, hosts: hosts})
	}
	return read, nil
}

// readVars reads the files of the wanted names. Of NAME, NAME.yml, NAME.yaml and NAME.json only the first counts.
func (inv *Inventory) readVars(ctx context.Context, dir string, wanted func(name string) bool) (map[string]layer, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) || exists(dir) && !isDir(dir) {
		return nil, nil
	} else if err != nil {
		return nil, place{file: dir}.wrap(err)
	}
	extensions := append([]string{""}, inv.config.list(varsExtensionsSetting, ".yml", ".yaml", ".json")...)
	found, readFrom := map[string]layer{}, map[string]string{}
	for _, extension := range extensions {
		for _, entry := range entries {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			name, matches := strings.CutSuffix(entry.Name(), extension)
			if !matches || !wanted(name) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			if first := readFrom[name]; first != "" {
				inv.warnings.add("%s is ignored, as Ansible ignores it, because %s exists", path, first)
				continue
			}
			found[name], err = inv.readVarsPath(path, extensions)
			if err != nil {
				return nil, err
			}
			readFrom[name] = path
		}
	}
	return found, nil
}

func (inv *Inventory) readVarsPath(path string, extensions []string) (layer, error) {
	files := []string{path}
	if isDir(path) {
		var err error
		files, err = filesUnder(path, 0, func(name string, isDir bool) bool {
			extension := filepath.Ext(name)
			return !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, "~") &&
				(extension == "" || !isDir && slices.Contains(extensions, extension))
		})
		if err != nil {
			return nil, err
		}
	}
	vars := layer{}
	for _, file := range files {
		if err := inv.readVarsFile(file, vars); err != nil {
			return nil, err
		}
	}
	return vars, nil
}

const variableKeys = `variables ("name: value")`

func (inv *Inventory) readVarsFile(path string, into layer) error {
	text, err := inv.secrets.readText(path)
	if err != nil {
		return err
	}
	vars, err := parseMapping(text, place{file: path}, variableKeys)
	into.setAll(vars, place{file: path})
	return err
}

func (inv *Inventory) readExtraVars(context.Context) error {
	at := notAFile("-e")
	for _, argument := range inv.options.ExtraVars {
		var vars *data.Map
		var err error
		argument = strings.TrimSpace(argument)
		switch {
		case strings.HasPrefix(argument, "@"):
			err = inv.readVarsFile(inv.config.expand(argument[1:]), inv.extra)
		case strings.HasPrefix(argument, "{"), strings.HasPrefix(argument, "["):
			vars, err = parseMapping(argument, at, variableKeys)
		default:
			vars, err = data.Assignments(argument)
			if err != nil {
				err = at.errorf("%w; write name=value, JSON, or @FILE", err)
			}
		}
		if err != nil {
			return err
		}
		inv.extra.setAll(vars, at)
	}
	return nil
}
