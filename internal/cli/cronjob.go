package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/cronjob"
	"github.com/kpmigrate/kpmigrate/internal/model/proxy"
	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/inventory"
	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

// otherNodes stands for the Nodes that the inventory lacks, which have the variables of all.
const otherNodes = "other_nodes"

const keepSecrets = "Put a secret into a Secret in kube-system, and let the patch refer to that with secretKeyRef. " +
	"Move a value that is no secret to a plain file, or give the job an inventory of its own"

func (a *app) cronJobCommand() *cobra.Command {
	var job cronjob.Options
	command := &cobra.Command{
		Use:   "cronjob",
		Short: "Print a CronJob that keeps the proxies as the inventory says",
		Long: "Print a CronJob, its least role and the inventory as a ConfigMap. The job\n" +
			"reaches the nodes through privileged pods. It follows upgrades, resets what its\n" +
			"inventory has dropped and removes a proxy that came back. It starts no first\n" +
			"removal, and undoes no newer change of yours. This command needs no cluster.",
		Example: `  kpmigrate cronjob -i hosts.yaml --image IMAGE | kubectl apply -f -
  kpmigrate cronjob -i hosts.yaml --image IMAGE --check > job.yaml`,
		Args: noArguments,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			job.Inventory, err = a.flatInventory(command.Context())
			if err != nil {
				return err
			}
			job.Request = a.request
			job.PodImage = a.pods.image
			objects, err := cronjob.Objects(job)
			if err != nil {
				return err
			}
			return a.printObjects(objects)
		},
	}
	flags := command.Flags()
	flags.StringVar(&job.Image, "image", "", "kpmigrate's own `image`")
	flags.StringVar(&job.Schedule, "schedule", "*/15 * * * *", "when the job runs, in cron's `format`")
	flags.StringVar(&job.APIServer, "api-server", "", "the API's `URL`, as nodes reach it (default: run on a control-plane node, and use its port 6443)")
	flags.BoolVar(&job.Check, "check", false, "make the job only report, by failing when changes are pending")
	addRequestFlags(flags, alsoTakenBy(request.CronJob))
	return command
}

func (a *app) flatInventory(ctx context.Context) ([]byte, error) {
	if a.limit != "" {
		return nil, errors.New("the job keeps every Node, so --limit does not apply")
	}
	a.inventory.MoreHosts = []string{otherNodes}
	loaded, err := a.loadInventory(ctx)
	if err != nil {
		return nil, err
	}
	names, err := loaded.Select("")
	if err != nil {
		return nil, err
	}
	var hosts []inventory.Host
	var rest inventory.Host
	for _, name := range names {
		host, err := loaded.Host(name)
		if err != nil && !errors.Is(err, ansible.ErrUnsupportedLogin) {
			return nil, err
		}
		host, err = loaded.WithFlags(host, a.request.Declared())
		if err != nil {
			return nil, err
		}
		if err := loaded.CheckPrintable(host); err != nil {
			return nil, fmt.Errorf("%w, and the job's ConfigMap would show that in the clear. %s", err, keepSecrets)
		}
		err = proxy.CheckConfig(host.Config)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", host.ConfigName(), err)
		}
		if loaded.Added(name) {
			rest = host
			rest.NodeSelector = inventory.AllOtherNodes
		} else {
			hosts = append(hosts, host)
		}
	}
	selectsTheRest := func(host inventory.Host) bool { return host.NodeSelector == inventory.AllOtherNodes }
	if rest.Name != "" && !slices.ContainsFunc(hosts, selectsTheRest) {
		hosts = append(hosts, rest)
	}
	for _, warning := range loaded.Warnings() {
		a.warn(warning)
	}
	return inventory.Flatten(hosts)
}

// printObjects writes YAML documents, which every GitOps tool takes, or with -o json a List.
func (a *app) printObjects(objects []kube.Object) error {
	if a.json() {
		return report.JSON(a.out, kube.Object(`{"apiVersion":"v1","kind":"List"}`).With(objects, "items"))
	}
	var documents []string
	for _, object := range objects {
		text, err := yaml.JSONToYAML(object)
		if err != nil {
			return err
		}
		documents = append(documents, string(text))
	}
	_, err := fmt.Fprint(a.Stdout, strings.Join(documents, "---\n"))
	return err
}
