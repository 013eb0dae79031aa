package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/inventory"
)

func (a *app) inventoryCommand() *cobra.Command {
	var list, fromCluster bool
	command := &cobra.Command{
		Use:   "inventory",
		Short: "Print the inventory as Ansible reads it, or make one from Nodes",
		Example: `  kpmigrate inventory -i hosts.yaml --list
  kpmigrate inventory --from-cluster > hosts.yaml`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			if list == fromCluster {
				return errors.New("pass either --list or --from-cluster")
			}
			document := a.listInventory
			if fromCluster {
				document = a.inventoryFromCluster
			}
			text, err := document(command.Context())
			if err != nil {
				return err
			}
			if list || a.json() {
				return a.out.RawJSON(strings.TrimSpace(string(text)) + "\n")
			}
			_, err = a.out.Write(text)
			return err
		},
	}
	command.Flags().BoolVar(&list, "list", false, "print what ansible-inventory --list prints")
	command.Flags().BoolVar(&fromCluster, "from-cluster", false, "print an inventory of the Linux Nodes")
	return command
}

func (a *app) listInventory(ctx context.Context) ([]byte, error) {
	loaded, err := a.loadInventory(ctx)
	if err != nil {
		return nil, err
	}
	for _, warning := range loaded.Warnings() {
		a.warn(warning)
	}
	return loaded.List()
}

func (a *app) inventoryFromCluster(ctx context.Context) ([]byte, error) {
	s, err := a.open(ctx, false)
	if err != nil {
		return nil, err
	}
	var entries []inventory.Entry
	err = kube.Each(ctx, s.API.Reader, kube.Query{Kind: kube.Nodes}, func(object *corev1.Node) {
		if n := facts.NewNode(object); !n.LeftAlone() {
			entries = append(entries, inventory.Entry{Name: n.Name, Address: cmp.Or(n.Addresses()...), ControlPlane: n.ControlPlane})
		}
	})
	if err != nil {
		return nil, err
	}
	text, err := inventory.Render(entries)
	if err != nil || !a.json() {
		return text, err
	}
	return yaml.YAMLToJSON(text)
}
