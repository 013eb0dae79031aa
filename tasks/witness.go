package tasks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kpmigrate/kpmigrate/internal/model/request"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/probe"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	// witnessPatience is how long a data plane may take to serve a new Service.
	witnessPatience = 30 * time.Second
	// witnesses is how many Services are made, one after the other. Before 1.34 kube-proxy may sync twice at once whatever
	// its minSyncPeriod (pkg/proxy/iptables/proxier.go, burstSyncs), which is enough for the first.
	witnesses = 2
)

// WitnessName is that of the Service in kube-system which KeepsUp makes for a node.
func WitnessName(node string) string {
	return fmt.Sprintf("%s%.4x", ways.WitnessPrefix, sha256.Sum256([]byte(node)))
}

// KeepsUp proves on a canary that its data plane follows changes. A proxy with minSyncPeriod: 10m passes every other
// check, and leaves each Service that is made later dead.
//
// It makes a witness: a Service for the pods of the cluster's DNS, which must come to answer on the node.
type KeepsUp struct {
	Selector   map[string]string
	Port       uint16
	TargetPort uint16
}

// Describe implements Task. It lists no Writes, because a run can do without.
func (KeepsUp) Describe() Description {
	return Description{Action: "on a canary, see that a new Service comes to answer, and delete it"}
}

// errNoWitness is a witness that could not be had, through no fault of the node.
var errNoWitness = errors.New("whether the node follows changes of Services")

// Apply implements Task.
func (t KeepsUp) Apply(ctx context.Context, env *Env) (bool, error) {
	if !env.Proof.Canary {
		return false, nil
	}
	for range witnesses {
		err := t.witness(ctx, env)
		if errors.Is(err, errNoWitness) {
			env.Notice("not checked: " + err.Error())
			return false, ErrSkipped
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}

func (t KeepsUp) witness(ctx context.Context, env *Env) (err error) {
	ref := kube.Services.In(kube.System, WitnessName(env.Node))
	_, err = env.API.Create(ctx, ref, kube.Encode(corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name},
		Spec: corev1.ServiceSpec{
			Selector:       t.Selector,
			IPFamilyPolicy: new(corev1.IPFamilyPolicyPreferDualStack),
			Ports:          []corev1.ServicePort{{Port: int32(t.Port), TargetPort: intstr.FromInt32(int32(t.TargetPort))}},
		},
	}))
	// The API says Forbidden or Invalid for a missing right, a quota and an admission policy.
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		return fmt.Errorf("%w, since %w", errNoWitness, err)
	}
	// One that exists already is from a request whose reply was lost.
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	defer func() {
		_, deleteErr := DeleteWitness{}.Apply(ctx, env)
		err = errors.Join(err, deleteErr)
	}()
	return awaitWitness(ctx, env, ref.Namespace+"/"+ref.Name)
}

func awaitWitness(ctx context.Context, env *Env, name string) error {
	var witness ways.List
	err := wait.Until(ctx, witnessPatience, pollEvery, func(ctx context.Context) (err error) {
		witness, err = ways.ReadNamed(ctx, env.API.Reader, []string{name})
		if err == nil && (len(witness.Services) == 0 || len(witness.Services[0].Ports[0].Endpoints) == 0) {
			return wait.Pendingf("the control plane gives Service %s no endpoint", name)
		}
		return err
	})
	if errors.Is(err, wait.ErrTimeout) {
		return fmt.Errorf("%w, since %w", errNoWitness, err)
	}
	if err != nil {
		return err
	}

	err = wait.Until(ctx, witnessPatience, 2*pollEvery, func(ctx context.Context) error {
		silent, err := probe.StaysSilent(ctx, env.Vantage, witness)
		if err == nil && silent {
			return wait.Pendingf("it does not answer")
		}
		return err
	})
	if !errors.Is(err, wait.ErrTimeout) {
		return err
	}
	glance, err := probe.TakeGlance(ctx, env.API.Reader, env.Vantage, witness, func(ways.Way) bool { return true })
	if err != nil {
		return err
	}
	if len(glance.Failing) == 0 {
		return fmt.Errorf("%w, since the pods of the cluster's DNS do not answer it", errNoWitness)
	}
	return fmt.Errorf("the node does not follow changes of Services: one that was made %s ago does not answer, although its endpoints do. "+
		"See minSyncPeriod, or the replacement's log\nIf that is intended, pass --allow=%s", witnessPatience, request.TrapSlowSync)
}

// DeleteWitness deletes the node's witness, also for a run that was killed in KeepsUp.
type DeleteWitness struct{}

// Describe implements Task.
func (DeleteWitness) Describe() Description {
	return Description{Action: "delete the node's witness Service", Writes: []kube.Kind{kube.Services}}
}

// Apply implements Task.
func (DeleteWitness) Apply(ctx context.Context, env *Env) (bool, error) {
	err := env.API.Delete(ctx, kube.Services.In(kube.System, WitnessName(env.Node)), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}
