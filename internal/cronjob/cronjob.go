// Package cronjob describes the objects that run kpmigrate inside its cluster, on a schedule.
package cronjob

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/rbac"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

const (
	// Name is that of every object. The record has the program's own.
	Name = "kpmigrate-job"

	inventoryDir, inventoryFile = "/etc/kpmigrate", "hosts.yaml"
	// stopGrace lets a job that is deleted finish the nodes in flight.
	stopGrace = 600
)

// Options describe the job.
type Options struct {
	Image, Schedule string
	APIServer       string // empty for the one on the job's own control-plane node
	Check           bool   // only report
	Inventory       []byte
	PodImage        string // empty for one that the node has
	Request         request.Request
}

// Objects returns them in an order in which they can be created.
func Objects(o Options) ([]kube.Object, error) {
	pod, err := o.pod()
	if err != nil {
		return nil, err
	}
	_, err = cron.ParseStandard(o.Schedule) // as the API server does
	if err != nil {
		return nil, fmt.Errorf("--schedule %q: give cron's five fields, such as '*/15 * * * *': %w", o.Schedule, err)
	}
	if o.Request.HasFixedDeadline() {
		return nil, errors.New("--deadline: a job runs again and again, so give a duration such as 10m, or a time of day such as 05:30")
	}
	if len(o.Inventory) > corev1.MaxSecretSize {
		return nil, errors.New("the inventory is too large for a ConfigMap: select Nodes by label with kube_node_selector")
	}
	meta := metav1.ObjectMeta{Namespace: kube.System, Name: Name}
	objects := []kube.Object{kube.Encode(corev1.ServiceAccount{TypeMeta: typeOf("v1", "ServiceAccount"), ObjectMeta: meta})}
	for _, role := range rbac.Roles(Name, o.rules()) {
		objects = append(objects, kube.Encode(role), kube.Encode(rbacv1.RoleBinding{
			TypeMeta: typeOf(role.APIVersion, role.Kind+"Binding"), ObjectMeta: role.ObjectMeta,
			RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Kind, Name: Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: kube.System, Name: Name}},
		}))
	}
	job := batchv1.CronJob{TypeMeta: typeOf("batch/v1", "CronJob"), ObjectMeta: meta, Spec: batchv1.CronJobSpec{
		Schedule: o.Schedule, ConcurrencyPolicy: batchv1.ForbidConcurrent,
		SuccessfulJobsHistoryLimit: new(int32(1)), FailedJobsHistoryLimit: new(int32(3)),
		JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: pod}}},
	}}
	return append(objects,
		kube.Encode(corev1.ConfigMap{TypeMeta: typeOf("v1", "ConfigMap"), ObjectMeta: meta, Data: map[string]string{inventoryFile: string(o.Inventory)}}),
		kube.Encode(job).Without("status")), nil
}

func typeOf(apiVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
}

// rules leaves out what only an operator does.
func (o Options) rules() []rbac.Rule {
	rules := slices.Concat(rbac.Reads(), rbac.ViaPods())
	if o.Check {
		return rules
	}
	return append(rules, slices.DeleteFunc(rbac.Writes(), func(r rbac.Rule) bool { return r.For == rbac.Uninstall || r.For == kube.Evictions })...)
}

func (o Options) args() []string {
	command := []string{"run", "--scheduled"}
	if o.Check {
		command = append(command, "--dry-run", "--detailed-exitcode")
	}
	command = append(command, "--inventory="+inventoryDir+"/"+inventoryFile, "--via-pods", "--no-ssh")
	if o.PodImage != "" {
		command = append(command, "--pod-image", o.PodImage)
	}
	// The job's inventory declares these, so that the job resets them when it is printed again without.
	asked := o.Request
	asked.Mode = ""
	asked.ProxyVersion = ""
	asked.Set = nil
	for _, arg := range asked.Args() {
		// The kubelet expands $(NAME) in a container's arguments, and turns $$ into $.
		command = append(command, strings.ReplaceAll(arg, "$", "$$"))
	}
	return command
}

// apiAccess says how the job finds the API without the kubernetes Service, which needs a working proxy. By default it
// runs on a control-plane node, and uses that node's own server.
func (o Options) apiAccess() (env []corev1.EnvVar, placement *corev1.Affinity, err error) {
	const hostVariable, portVariable = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"
	if o.APIServer == "" {
		ownAddress := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.hostIP"}}
		return []corev1.EnvVar{{Name: hostVariable, ValueFrom: ownAddress}, {Name: portVariable, Value: "6443"}}, onControlPlane(), nil
	}
	server, err := url.Parse(o.APIServer)
	if err != nil || server.Scheme != "https" || server.Hostname() == "" || server.User != nil || len(server.Path) > 1 {
		return nil, nil, errors.New("--api-server must be an address such as https://api.example:6443")
	}
	return []corev1.EnvVar{{Name: hostVariable, Value: server.Hostname()}, {Name: portVariable, Value: cmp.Or(server.Port(), "443")}}, nil, nil
}

func onControlPlane() *corev1.Affinity {
	hasRole := corev1.NodeSelectorRequirement{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.NodeSelectorOpExists}
	selector := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{hasRole}}}}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}}
}

// pod is on the host's network, so that it needs neither a proxy nor the cluster's DNS.
func (o Options) pod() (corev1.PodSpec, error) {
	if !reference.ReferenceRegexp.MatchString(o.Image) {
		return corev1.PodSpec{}, fmt.Errorf("--image %q: name kpmigrate's image in your registry; `make image` builds it", o.Image)
	}
	env, placement, err := o.apiAccess()
	if err != nil {
		return corev1.PodSpec{}, err
	}
	env = append(env, corev1.EnvVar{Name: "USER", Value: Name}) // for the history
	return corev1.PodSpec{
		ServiceAccountName: Name, HostNetwork: true, DNSPolicy: corev1.DNSDefault,
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"}, Affinity: placement,
		Tolerations:   []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}},
		RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(stopGrace)),
		Containers: []corev1.Container{{
			Name: "kpmigrate", Image: o.Image, Args: o.args(), Env: env,
			Resources:    corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("64Mi")}},
			VolumeMounts: []corev1.VolumeMount{{Name: "inventory", MountPath: inventoryDir, ReadOnly: true}},
			SecurityContext: &corev1.SecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), ReadOnlyRootFilesystem: new(true),
				AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
		Volumes: []corev1.Volume{{Name: "inventory", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: Name}},
		}}},
	}, nil
}
