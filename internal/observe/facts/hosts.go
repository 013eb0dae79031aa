package facts

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/inventory"
)

const (
	readTimeout = time.Minute
	// A dropped connection is tried again only this soon, so that a host that hangs costs one time-out.
	retryWithin = time.Second
	// A pod takes seconds to start, and a run that begins meanwhile sweeps it away.
	retryPodWithin = 15 * time.Second
)

// reading is one host's answer.
type reading struct {
	host        *inventory.Host
	seen        *hostscript.Facts
	manifests   []layout.Manifest
	staticFiles map[string][]byte
	glance      probe.Glance
	err         error
	skipped     bool // it was not contacted, because of what its Node says
}

// readHosts reads either the hosts that are reached through pods, or the others. It probes each on the same visit, once
// known says that the API has been read.
func (w *World) readHosts(ctx context.Context, source Source, known func() (nodeIndex, error), viaPods bool) []reading {
	readings := make([]reading, len(source.Hosts))
	patience := retryWithin
	if viaPods {
		patience = retryPodWithin
	}
	// The first hosts are read while the API still is, and so need a second round trip for their probe.
	var apiIsRead atomic.Bool
	apiIsRead.Store(viaPods)
	awaitAPI := func() (nodeIndex, error) {
		nodes, err := known()
		apiIsRead.Store(err == nil)
		return nodes, err
	}
	visit := func(ctx context.Context, host remote.Runner, r *reading, rules hostscript.Rules) (err error) {
		if apiIsRead.Load() {
			host, err = w.prefetch(ctx, source.API, host, w.index.find(*r), rules)
			if err != nil {
				return err
			}
		}
		if err := r.read(ctx, host, rules); err != nil {
			return err
		}
		return w.probe(ctx, source.API, host, r, awaitAPI)
	}
	var toRead []*reading
	for i := range source.Hosts {
		r := &readings[i]
		r.host = &source.Hosts[i]
		if r.host.Auxiliary || r.host.Login.Pod != viaPods {
			continue
		}
		r.skipped = hasNoHostToAsk(w.index.find(*r))
		if !r.skipped {
			toRead = append(toRead, r)
		}
	}
	parallel.Do(source.Forks, toRead, func(r *reading) {
		rules := hostscript.RulesIfAtRisk
		if w.rulesOn[r.host.Name] {
			rules = hostscript.RulesAlways
		}
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		source.Visit(*r.host, func(host remote.Runner) {
			_ = wait.Retry(ctx, patience, func(ctx context.Context) error { // the cause is in r.err
				r.err = visit(ctx, host, r, rules)
				if errors.Is(r.err, remote.ErrInterrupted) {
					return wait.Pending(r.err)
				}
				return nil
			})
			if r.err != nil {
				r.seen = nil
			}
		})
	})
	return readings
}

// hasNoHostToAsk holds for a dead node, whose host would cost a time-out, and for a virtual one.
func hasNoHostToAsk(n *Node) bool {
	return n != nil && (n.Silent && !n.inMidTurn() || n.Virtual != "")
}

func (r *reading) read(ctx context.Context, host remote.Runner, rules hostscript.Rules) error {
	seen, err := hostscript.Observe(ctx, host, rules)
	if err != nil {
		return err
	}
	r.manifests = sortManifests(seen)
	r.staticFiles = map[string][]byte{}
	foreign := [][]byte{unitManifest(seen)}
	for _, manifest := range r.manifests {
		if manifest.Role == layout.Running && !rendered(seen, manifest) {
			foreign = append(foreign, manifest.Data)
		}
	}
	for _, manifest := range foreign {
		if err := r.readFilesOf(ctx, host, manifest); err != nil {
			return err
		}
	}
	r.seen = seen
	return nil
}

// readFilesOf reads the files in which someone else's static pod keeps its settings. That takes rounds, since one
// file names the next: the manifest a configuration, that a kubeconfig, and that a certificate.
func (r *reading) readFilesOf(ctx context.Context, host remote.Runner, manifest []byte) error {
	asked := map[string]bool{}
	for manifest != nil {
		paths, _ := proxy.MissingHostFiles(manifest, r.staticFiles) // FromStatic reports the same error
		paths = slices.DeleteFunc(paths, func(path string) bool { return asked[path] })
		if len(paths) == 0 {
			break
		}
		files, err := hostscript.Read(ctx, host, paths...)
		if err != nil {
			return err
		}
		maps.Copy(r.staticFiles, files)
		for _, path := range paths {
			asked[path] = true
		}
	}
	return nil
}

func (n *Node) attach(r reading) {
	n.Host = r.host
	n.Seen = r.seen
	n.Err = r.err
	n.Manifests = r.manifests
	n.staticFiles = r.staticFiles
	n.Glance = r.glance
	if r.seen != nil {
		n.Access = Shell
	}
}

// probe leaves out a node that was never meant to have Services, and one whose fault is known already.
func (w *World) probe(ctx context.Context, api kube.Reader, host remote.Runner, r *reading, known func() (nodeIndex, error)) error {
	nodes, err := known()
	n := nodes.find(*r)
	if n == nil || err != nil {
		return err
	}
	wanted := nodes.wanted[n.Name]
	removed := len(r.seen.Proxies.Processes) == 0 && n.Labels.Slot == string(layout.None)
	// A restore that was killed has not reached the node, and Services are meant to work there again.
	replaced := removed && (wanted.Runs() || wanted == layout.None && !w.Record.Wanted.Unreplaced)
	evidence := health.Evidence{Node: n.Name, Addresses: n.IPs(), Host: r.seen}
	if replaced || health.Judge(evidence).Healthy() {
		r.glance, err = health.GlanceAtServices(ctx, api, host, evidence, w.fewWays)
	}
	return err
}
