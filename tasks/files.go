package tasks

import (
	"context"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
)

// Manifest writes or removes a manifest. One that is not ours is first backed up on the node.
type Manifest struct {
	Before, After hostscript.File
	Backup        bool
	Force         bool // whatever is there now
}

// Describe implements Task.
func (t Manifest) Describe() Description {
	action := "write " + t.After.Path
	if t.After.Data == nil {
		action = "remove " + t.After.Path
	}
	if t.Backup {
		action += ", keeping a copy"
	}
	mask := func(file hostscript.File) string {
		if file.Data == nil {
			return ""
		}
		return proxy.MaskManifest(file.Data)
	}
	return Description{Action: action, Diff: func() (string, string) { return mask(t.Before), mask(t.After) }}
}

// Apply implements Task.
func (t Manifest) Apply(ctx context.Context, env *Env) (bool, error) {
	change := hostscript.Change{Before: t.Before.Digest(), After: t.After, Backup: t.Backup}
	if t.Force {
		change.Before = hostscript.Any
	}
	return hostscript.Write(ctx, env.Host, change)
}

// Files writes what a static proxy reads. They are in a directory of their own, so nothing that runs is affected.
type Files struct {
	Spec  string
	Files []hostscript.File
}

// Describe implements Task.
func (t Files) Describe() Description {
	return Description{Action: "write the configuration to " + layout.SpecDir(t.Spec)}
}

// Apply implements Task.
func (t Files) Apply(ctx context.Context, env *Env) (bool, error) {
	changes := make([]hostscript.Change, len(t.Files))
	for i, file := range t.Files {
		changes[i] = hostscript.Change{Before: hostscript.Any, After: file}
	}
	return hostscript.Write(ctx, env.Host, changes...)
}

// MakeDir makes the kubelet's manifest directory. It is never removed: the kubelet would not watch a second one.
type MakeDir struct{ Path string }

// Describe implements Task.
func (t MakeDir) Describe() Description { return Description{Action: "make " + t.Path} }

// Apply implements Task.
func (t MakeDir) Apply(ctx context.Context, env *Env) (bool, error) {
	return hostscript.MakeDir(ctx, env.Host, t.Path)
}

// Tidy disarms the watchdog, and removes our files for every static proxy but those kept.
type Tidy struct {
	Keep     []string
	Restored []string // digests of the manifests in place, which need no backup
}

// Describe implements Task.
func (Tidy) Describe() Description {
	return Description{Action: "remove the files that kpmigrate no longer needs"}
}

// Apply implements Task.
func (t Tidy) Apply(ctx context.Context, env *Env) (bool, error) {
	err := env.checkNotFallenBack(ctx) // the fallback would lose its files and its token
	if err != nil {
		return false, err
	}
	env.Close()
	return hostscript.Tidy(ctx, env.Host, t.Keep, t.Restored...)
}
