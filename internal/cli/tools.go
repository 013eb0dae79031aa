package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/observe/facts"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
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
	err = kube.Each(ctx, s.api.Reader, kube.Query{Kind: kube.Nodes}, func(object *corev1.Node) {
		if n := facts.NewNode(object); !n.Windows {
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

func (a *app) rbacCommand() *cobra.Command {
	var readOnly bool
	command := &cobra.Command{
		Use:   "rbac",
		Short: "Print the least permissions that the tool needs",
		Long:  "Print a ClusterRole and a Role in kube-system, both named kpmigrate.\nBind the two to the user that runs the tool.",
		Example: `  kpmigrate rbac | kubectl apply -f -
  kubectl create clusterrolebinding ops --clusterrole kpmigrate --user ops
  kubectl -n kube-system create rolebinding ops --role kpmigrate --user ops`,
		Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			rules := rbac.Reads()
			if !readOnly {
				rules = append(rules, rbac.Writes()...)
			}
			list := struct {
				metav1.TypeMeta
				Items []rbacv1.Role `json:"items"`
			}{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
			for _, scope := range [][2]string{{"ClusterRole", ""}, {"Role", kube.System}} {
				role := rbacv1.Role{
					TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: scope[0]},
					ObjectMeta: metav1.ObjectMeta{Name: "kpmigrate", Namespace: scope[1]},
				}
				for _, rule := range rules {
					if rule.Namespace == role.Namespace {
						role.Rules = append(role.Rules, rule.PolicyRule)
					}
				}
				list.Items = append(list.Items, role)
			}
			if a.json() {
				return report.JSON(a.out, list)
			}
			text, err := yaml.Marshal(list)
			if err == nil {
				_, err = a.Stdout.Write(text)
			}
			return err
		},
	}
	command.Flags().BoolVar(&readOnly, "read-only", false, "only what status, history and a plan with no changes need")
	return command
}

// buildVersion is what the Go tool stamped: the module's version, or that of the checkout.
func buildVersion() report.Version {
	version := report.Version{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, known := debug.ReadBuildInfo(); known {
		version.Version = cmp.Or(info.Main.Version, version.Version)
	}
	return version
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  noArguments,
		RunE: func(*cobra.Command, []string) error {
			if a.json() {
				return report.JSON(a.out, buildVersion())
			}
			_, err := fmt.Fprintln(a.out, buildVersion())
			return err
		},
	}
}
