package cli

import (
	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/report"
)

func (a *app) rbacCommand() *cobra.Command {
	var readOnly bool
	command := &cobra.Command{
		Use:   "rbac",
		Short: "Print the least permissions that the tool needs",
		Long:  "Print a ClusterRole and a Role in kube-system, both named kpmigrate.\nBind the two to the user that runs the tool.\nWith --via-pods, they also allow for our pods.",
		Example: `  kpmigrate rbac | kubectl apply -f -
  kubectl create clusterrolebinding ops --clusterrole kpmigrate --user ops
  kubectl -n kube-system create rolebinding ops --role kpmigrate --user ops`,
		Args: noArguments,
		RunE: func(*cobra.Command, []string) error {
			rules := rbac.Reads()
			if !readOnly {
				rules = append(rules, rbac.Writes()...)
			}
			if a.pods.allowed {
				rules = append(rules, rbac.ViaPods()...)
			}
			list := struct {
				metav1.TypeMeta
				Items []rbacv1.Role `json:"items"`
			}{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: rbac.Roles("kpmigrate", rules)}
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
