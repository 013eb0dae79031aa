package cli

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/pods"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/usecase"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// podOptions is the consent to make privileged pods.
type podOptions struct {
	allowed, noSSH bool
	image          string
}

func (o *podOptions) flags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.allowed, "via-pods", false, "reach each Node that has no SSH host through a short-lived privileged pod")
	flags.BoolVar(&o.noSSH, "no-ssh", false, "with --via-pods, reach the inventory's hosts through pods too")
	flags.StringVar(&o.image, "pod-image", "", "with --via-pods, the pods' `image` (default: one that the node has)")
}

// selectWithNodes makes the Linux Nodes hosts of the inventory, and selects the hosts anew.
func (a *app) selectWithNodes(ctx context.Context, s *usecase.Session) (selection, error) {
	done := s.Waiting("read the Nodes from the API")
	err := kube.Each(ctx, s.API.Reader, kube.Query{Kind: kube.Nodes}, a.addNode)
	done()
	if err != nil {
		return selection{}, err
	}
	if len(a.nodes) == 0 {
		return selection{}, errors.New("the cluster has no Linux Node")
	}
	return a.selectHosts(ctx, a.limit, a.request.Declared())
}

func (a *app) addNode(object *corev1.Node) {
	n := facts.NewNode(object)
	if !n.LeftAlone() {
		a.nodes = append(a.nodes, n.Object)
		a.inventory.MoreHosts = append(a.inventory.MoreHosts, n.Name)
	}
	if system := pods.Shellless(object); system != "" {
		a.warn(system + " has no shell, so its nodes get no pod: only a DaemonSet's version, config and patches can change there")
	}
}

// usePods sends the visits to hosts without SSH through pods.
func (a *app) usePods(s *usecase.Session) {
	open := a.OpenPod
	if open == nil {
		open = pods.Exec(s.Config, slog.New(raised{a.log.Handler(), sshLevel}))
	}
	s.Pods = pods.New(pods.Options{API: s.API, Open: open, Image: a.pods.image, Limit: s.Forks})
	a.closers = append(a.closers, func() {
		if err := s.Pods.Close(); err != nil {
			a.warn("our pods end by themselves within a minute, and the next run deletes them: " + err.Error())
		}
	})
	overSSH := s.Visit
	s.Visit = func(host inventory.Host, use func(remote.Runner)) {
		if host.Login.Pod {
			s.Pods.Visit(host.NodeName, use)
		} else {
			overSSH(host, use)
		}
	}
}
