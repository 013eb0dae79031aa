package cluster

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// StandIn is a network plugin whose agent testenv/standin imitates, in real pods and with the plugin's own objects.
type StandIn string

// The stand-ins. Each starts with its kube-proxy replacement off.
const (
	Cilium StandIn = "cilium"
	Calico StandIn = "calico"
)

// ServiceRules is the nft script with which a stand-in serves the Services on a node.
func ServiceRules(nodeAddress string, services []corev1.Service, endpoints []discoveryv1.EndpointSlice) string {
	return dataPlane{address: nodeAddress}.rules(services, endpoints)
}

// InstallStandIn returns once every agent is ready. The function that it returns removes them and their rules.
func (c *Cluster) InstallStandIn(ctx context.Context, plugin StandIn) (uninstall func(context.Context) error, err error) {
	program := c.path("shared", "standin", "calico-node")
	if !exists(program) {
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "github.com/kpmigrate/kpmigrate/testenv/standin")
		if err := run(build); err != nil {
			return nil, err
		}
		if err := os.Link(program, c.path("shared", "standin", "cilium-agent")); err != nil {
			return nil, err
		}
	}
	image := map[StandIn]string{Cilium: "example.test/cilium:v1.18.2", Calico: "example.test/calico-node:v3.31.7"}[plugin]
	if err := c.lendImage(ctx, image); err != nil {
		return nil, err
	}
	manifest := render("standin-"+string(plugin)+".yaml.tmpl", map[string]string{"Image": image, "Server": c.Address(firstNode)})
	definition, objects, _ := strings.Cut(manifest, "\n---\n")
	uninstall = func(ctx context.Context) error {
		_, err := c.Kubectl(ctx, manifest, "delete", "--ignore-not-found", "--cascade=foreground", "-f", "-")
		return errors.Join(err, forEach(ctx, c.Nodes(), func(ctx context.Context, node string) error {
			return c.do(ctx, node, `printf %s "$1" | nft -f -`, dropReplacement(c.Stacks()[0].Version))
		}))
	}
	for _, step := range []struct{ input, command string }{
		{definition, "create -f -"},
		{definition, "wait --for=condition=Established -f -"},
		{objects, "create -f -"},
		{"", "-n kube-system rollout status daemonset -l testenv=standin --timeout=3m"},
	} {
		if _, err := c.Kubectl(ctx, step.input, strings.Fields(step.command)...); err != nil {
			return nil, err
		}
	}
	return uninstall, nil
}
