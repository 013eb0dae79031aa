package usecase

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/act/executor"
	"github.com/kpmigrate/kpmigrate/internal/act/savedcheck"
	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/model/dataplane"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

// Check tries every way into every Service through each node in scope, and changes nothing. It compares with since and saves
// to out, where those are given. With a document, any error has been explained.
func (s *Session) Check(ctx context.Context, since *savedcheck.File, out string) (*report.Check, error) {
	err := s.keepPods(ctx)
	if err != nil {
		return nil, err
	}
	w, err := s.load(ctx, facts.Needs{})
	if err != nil {
		return nil, err
	}
	if since != nil && since.Cluster.ID != w.ID {
		return nil, fmt.Errorf("--since: that check was of another cluster, at %s", since.Cluster.Address)
	}
	nodes := slices.DeleteFunc(slices.Clone(w.Nodes), func(n *facts.Node) bool {
		inScope := n.Host != nil || len(s.AllHosts) == 0
		return !inScope || n.LeftAlone()
	})
	if len(nodes) == 0 {
		return nil, errors.New("no host in scope is a Linux node of this cluster")
	}
	checked := s.checkNodes(ctx, w, nodes, since)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}

	document := report.NewCheck(w, checked)
	document.Cluster = s.cluster(w)
	if since != nil {
		document.Since = since.Time
	}
	if s.Markdown != nil {
		s.Markdown.Check(document)
	} else {
		s.Text.Cluster(document.Cluster)
		s.Text.Check(document)
	}
	if out != "" {
		file := savedcheck.New(savedcheck.Cluster{ID: w.ID, Address: s.address(w)}, w.Now)
		for _, node := range checked {
			file.Add(node.Node.Name, node.Node.IPs(), node.Sweep)
		}
		if err := file.Write(out); err != nil {
			return nil, fmt.Errorf("--out: %w", err)
		}
		s.Text.Command("Saved. To compare with it later:", s.Command("check", "--since", out))
	}
	if !document.Passed() {
		return &document, ErrReported
	}
	return &document, nil
}

func (s *Session) checkNodes(ctx context.Context, w *facts.World, nodes []*facts.Node, since *savedcheck.File) []report.NodeSweep {
	progress := report.StartProgress(s.Screen, s.Errs.Colour, report.Work{Hosts: len(nodes), Steps: len(nodes), Quiet: true})
	defer progress.Close()
	withShell := slices.DeleteFunc(slices.Clone(nodes), func(n *facts.Node) bool { return n.Access != facts.Shell })
	outsiders := s.outsiders()
	checked := make([]report.NodeSweep, len(nodes))
	parallel.Do(s.workers(), nodes, func(n *facts.Node) {
		i := slices.Index(nodes, n)
		progress.Event(executor.Event{Kind: executor.Started, Host: n.DisplayName(), Text: "try every way in"})
		v := w.Vantage(n, nil)
		v.Outsiders = append(s.neighbour(withShell, n, i), outsiders...)
		checked[i] = s.checkNode(ctx, w, n, v, since.Earlier(n.Name, n.IPs()))
		checked[i].Compared = since.Has(n.Name)
		progress.Event(executor.Event{Kind: executor.OK, Host: n.DisplayName()})
		progress.Event(executor.Event{Kind: executor.HostDone, Host: n.DisplayName()})
	})
	return checked
}

// neighbour is the node after this one in the list, whose connection is needed next anyway. There may be none.
func (s *Session) neighbour(withShell []*facts.Node, n *facts.Node, place int) []probe.Outsider {
	for offset := range min(2, len(withShell)) {
		peer := withShell[(place+1+offset)%len(withShell)]
		if peer != n {
			return []probe.Outsider{s.outsider(*peer.Host, probe.Peer)}
		}
	}
	return nil
}

func (s *Session) checkNode(ctx context.Context, w *facts.World, n *facts.Node, v probe.Vantage, earlier probe.Earlier) report.NodeSweep {
	result := report.NodeSweep{Node: n, Err: n.Err}
	if n.Err != nil || n.PassedOver() {
		return result
	}
	pods, err := kube.List[corev1.Pod](ctx, s.API.Reader, kube.Query{Kind: kube.Pods, Fields: "spec.nodeName=" + n.Name, Cached: true})
	if err != nil {
		result.Err = err
		return result
	}
	v = v.WithPods(s.API.Reader, pods, w.Ways).Preferring(earlier.Pod)
	sweep := func(shell remote.Runner) {
		v.Node = shell
		result.Sweep, result.Err = probe.Take(ctx, v, w.Ways)
		if result.Err == nil {
			result.Dead, result.Err = result.Sweep.Faults(ctx, s.API.Reader, v, expectedOf(w, n), earlier)
		}
	}
	if n.Access == facts.Shell {
		s.Visit(*n.Host, sweep)
	} else {
		sweep(nil)
	}
	return result
}

// expectedOf leaves out the NodePorts that the node's proxy is set not to serve, as by nodePortAddresses.
func expectedOf(w *facts.World, n *facts.Node) func(ways.Way) bool {
	spec, understood := w.Specs[n.Spec]
	if !understood {
		return func(ways.Way) bool { return true }
	}
	plane := dataplane.OfProxy(spec.Traffic())
	return func(way ways.Way) bool { return !way.Kind.IsNodePort() || plane.Serves(way) }
}
