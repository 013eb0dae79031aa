package machine

import (
	"path"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const backupDir = hostscript.Home + "/backup/v1"

func (s Script) changes() []hostscript.Change {
	var changes []hostscript.Change
	for line := range strings.Lines(s.vars["files"]) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), " ")
		if len(fields) != 7 {
			continue
		}
		c := hostscript.Change{Before: fields[3], Backup: fields[5] == "true", After: hostscript.File{Path: string(decode(fields[0]))}}
		if fields[4] != hostscript.Absent {
			c.After.Mode, c.After.Owner, c.After.Data = strings.TrimPrefix(fields[1], "0"), fields[2], decode(fields[6])
		}
		changes = append(changes, c)
	}
	return changes
}

func cannotWrite(name string) error {
	return &remote.ExitError{Status: 1, Stderr: "cat: write error: No space left on device\ncannot write " + name + "\n"}
}

func (m *Machine) write(out *output, s Script) error {
	for _, c := range s.changes() {
		name, old := c.After.Path, m.File(c.After.Path)
		now, after := old.Digest(), c.After.Digest()
		if now == after {
			if old.Data != nil && (old.Mode != c.After.Mode || old.Owner != c.After.Owner) {
				m.Put(c.After)
				out.line("changed")
			}
			continue
		}
		if c.Before != hostscript.Any && c.Before != now {
			out.line("drift", encode(name))
			return nil
		}
		backup := c.Backup && old.Data != nil
		if m.DiskFull && (backup || c.After.Data != nil) {
			return cannotWrite(name)
		}
		if backup {
			m.mkdir(backupDir+"/"+now, "700")
			m.Put(hostscript.Private(backupDir+"/"+now+"/"+path.Base(name), old.Data))
		}
		if c.After.Data != nil && within(name, hostscript.Home) {
			m.mkdir(hostscript.Home, "700")
		}
		m.Put(c.After)
		out.line("changed")
	}
	return nil
}

func (m *Machine) makeDir(out *output, s Script) error {
	dir := path.Clean(s.vars["dir"])
	if m.isDir(dir) {
		return nil
	}
	if m.DiskFull {
		return cannotWrite(dir)
	}
	m.mkdir(dir, "755")
	out.line("changed")
	return nil
}

func (m *Machine) keepImage(image string) {
	if !slices.Contains(m.images, image) {
		m.images = append(slices.Clip(m.images), image)
	}
}

func (m *Machine) pull(out *output, s Script) error {
	image := s.vars["image"]
	switch {
	case slices.Contains(m.images, image):
	case m.DiskFull:
		return cannotWrite(image)
	case m.fault(Process{Image: image, Version: versionOf(image)}) == NoImage:
		return &remote.ExitError{Status: 1, Stderr: "pulling image: " + image + ": not found\n"}
	default:
		m.keepImage(image)
		out.line("changed")
	}
	return nil
}

func (m *Machine) tidy(out *output, s Script) {
	if m.watchdog.armed() {
		m.watchdog = watchdog{}
		out.line("changed")
	}
	m.endLifeline(out)
	if m.removeStandby() {
		out.line("changed")
	}
	keep := strings.Fields(s.vars["keep"])
	doomed := slices.DeleteFunc(append(children(m.dirs, proxyDir), m.visible(proxyDir)...), func(name string) bool {
		return slices.Contains(keep, path.Base(name))
	})
	if len(keep) == 0 {
		doomed = append(doomed, credentialDir)
	}
	for digest := range strings.FieldsSeq(s.vars["restored"]) {
		doomed = append(doomed, backupDir+"/"+digest)
	}
	for _, name := range doomed {
		if m.RemoveAll(name) {
			out.line("changed")
		}
	}
	m.rmdir(proxyDir, backupDir, path.Dir(backupDir), hostscript.Home)
}
