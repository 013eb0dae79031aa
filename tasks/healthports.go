package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// SyncService is the Service in kube-system that exists for an instant, to make every data plane sync.
const SyncService = "kpmigrate-sync"

// ProxyHealthPort is kube-proxy's own. It needs no sync: a proxy that finds it taken tries again every 5 s.
const ProxyHealthPort = 10256

// healthPortPatience is how long a data plane gets to take a free port. A balancer drops a node after about as long.
const healthPortPatience = 15 * time.Second

// HealthPorts passes each health port to whatever now serves Services, once the old holder has let go.
//
// While kube-proxy and a replacement both run, one of them finds the port taken. It tries again only at its next sync,
// which in a quiet cluster is up to an hour away (calico, felix/bpf/proxy/proxy.go), and until then the balancer counts
// the node as dead. Creating a Service forces a sync; annotating one does not.
type HealthPorts struct {
	Services map[uint16]string // namespace/name, by port
	Nodes    []string          // empty for the node whose step this is
	// Restart is for an agent that never tries a port again. It is applied if one is silent.
	Restart *Agents
	// Required makes a port that stays silent a failure. Otherwise it is a notice, and the probe decides.
	Required bool
}

// Describe implements Task.
func (t HealthPorts) Describe() Description {
	d := Description{Action: "pass each health port to its new holder, by a Service that exists for an instant", Writes: []kube.Kind{kube.Services}}
	if t.Restart != nil {
		d.Action = "pass each health port to its new holder, restarting its agent if need be"
		d.Writes = append(d.Writes, kube.Evictions)
	}
	return d
}

// Apply implements Task.
func (t HealthPorts) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	if err := removeStraySyncService(ctx, env); err != nil {
		return false, err
	}
	pending := t.Nodes
	if len(pending) == 0 {
		pending = []string{env.Node}
	}
	pending, silent, err := t.look(ctx, env, pending)
	if err != nil || len(pending) == 0 {
		return false, err
	}
	if t.Restart != nil {
		if _, err := t.Restart.Apply(ctx, env); err != nil {
			return true, err
		}
	}
	err = wait.Until(ctx, healthPortPatience, time.Second/2, func(ctx context.Context) (err error) {
		pending, silent, err = t.look(ctx, env, pending)
		if err != nil || len(pending) == 0 {
			return err
		}
		if !slices.Equal(silent, []uint16{ProxyHealthPort}) {
			err = forceSync(ctx, env)
		}
		return cmp.Or(err, wait.Pendingf("a health port is silent"))
	})
	if errors.Is(err, wait.ErrTimeout) {
		err = t.giveUp(ctx, env, pending, silent)
	}
	return true, err
}

// look returns those of the nodes on which some port is silent, and those ports.
func (t HealthPorts) look(ctx context.Context, env *Env, nodes []string) (pending []string, silent []uint16, err error) {
	var mutex sync.Mutex
	ports := map[uint16]bool{}
	err = env.onEach(nodes, func(env *Env) error {
		listening, err := hostscript.ListeningPorts(ctx, env.Vantage.Node)
		if err != nil {
			return err
		}
		mutex.Lock()
		defer mutex.Unlock()
		complete := true
		for port := range t.Services {
			if !listening[port] {
				ports[port] = true
				complete = false
			}
		}
		if !complete {
			pending = append(pending, env.Node)
		}
		return nil
	})
	slices.Sort(pending)
	return pending, slices.Sorted(maps.Keys(ports)), err
}

// giveUp passes over a Service that has lost its port since the plan was made.
func (t HealthPorts) giveUp(ctx context.Context, env *Env, nodes []string, silent []uint16) error {
	var lost []string
	for _, port := range silent {
		namespace, name, _ := strings.Cut(t.Services[port], "/")
		service, err := kube.Get[corev1.Service](ctx, env.API.Reader, kube.Services.In(namespace, name))
		if err != nil {
			return err
		}
		if service != nil && (port == ProxyHealthPort || service.Spec.HealthCheckNodePort == int32(port)) {
			lost = append(lost, fmt.Sprintf("%s (port %d)", t.Services[port], port))
		}
	}
	if len(lost) == 0 {
		return nil
	}
	text := fmt.Sprintf("nothing on %s has taken the health port of %s, so the load balancer would drop the node", display.Names(nodes), display.Names(lost))
	if t.Required {
		return errors.New(text)
	}
	env.Notice(text)
	return nil
}

// forceSync creates a Service and deletes it. Several nodes' turns may do so at once, and any one of them will do.
func forceSync(ctx context.Context, env *Env) error {
	service := corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: metav1.ObjectMeta{Namespace: kube.System, Name: SyncService},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 9}}}, // a headless one would be ignored
	}
	_, err := env.API.Create(ctx, kube.Services.In(kube.System, SyncService), kube.Encode(service))
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return deleteSyncService(ctx, env)
}

// removeStraySyncService is for a run that was killed in forceSync.
func removeStraySyncService(ctx context.Context, env *Env) error {
	stray, err := env.API.Fetch(ctx, kube.Services.In(kube.System, SyncService))
	if stray == nil {
		return err
	}
	return deleteSyncService(ctx, env)
}

func deleteSyncService(ctx context.Context, env *Env) error {
	err := env.API.Delete(ctx, kube.Services.In(kube.System, SyncService), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
