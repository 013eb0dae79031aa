package pods

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

const deletionsAtOnce = 50

// Options is what Pods needs.
type Options struct {
	API   kube.Client
	Open  func(pod string) remote.Connection // see Exec
	Image string                             // empty for one that the node has
	Limit int                                // of the pods that exist at once, until Allow
}

// Pods holds one command's pods. A pod stays until its place is needed, or until Close.
type Pods struct {
	Options
	id      string
	lessons lessons

	mutex  sync.Mutex
	freed  chan struct{}  // closed and replaced whenever a slot stops being busy
	slots  []*slot        // the least recently used first
	visits map[string]int // by node
}

// slot is the place for one pod. Only whoever has made it busy may use its pod and its shell.
type slot struct {
	node string
	busy bool

	pod, podNode string // podNode differs from node while the slot changes hands
	shell        remote.Connection
	made, used   time.Time // when the pod was, and when a script last ended in it
}

// shouldRenew holds for a pod that is past half its lifetime, at a moment when a new one holds nothing up. Otherwise the
// pods of a long rollout would all end at once, some of them in mid-handover.
func (s *slot) shouldRenew() bool {
	const atRest = time.Minute
	return time.Since(s.made) > lifetime/2 && time.Since(s.used) > atRest
}

func (s *slot) hangUp() {
	if s.shell != nil {
		_ = s.shell.Close() // it only cancels
		s.shell = nil
	}
}

// New makes no pod until a script is run.
func New(options Options) *Pods {
	return &Pods{Options: options, id: newID(), freed: make(chan struct{}), visits: map[string]int{}}
}

// Visit calls use with a runner for the node. Visits may nest and may outnumber the limit, since a place is held only
// while a script runs.
func (p *Pods) Visit(node string, use func(remote.Runner)) {
	count := func(change int) {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.visits[node] += change
	}
	count(1)
	defer count(-1)
	use(remote.RunnerFunc(func(ctx context.Context, script string) ([]byte, error) { return p.run(ctx, node, script) }))
}

func (p *Pods) run(ctx context.Context, node, script string) ([]byte, error) {
	s, freed := p.take(node)
	for ; s == nil; s, freed = p.take(node) {
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, remote.Stopped(ctx)
		}
	}
	defer p.release(s)
	if s.podNode != node || s.shouldRenew() {
		if err := p.remove(ctx, s); err != nil {
			return nil, err
		}
	}
	if s.shell == nil {
		if err := p.ensure(ctx, s); err != nil {
			return nil, err
		}
		s.shell = p.Open(s.pod)
	}
	output, err := s.shell.Run(ctx, script)
	s.used = time.Now()
	if _, ran := errors.AsType[*remote.ExitError](err); err != nil && !ran {
		s.hangUp()
	}
	return output, err
}

// take returns the node's slot, a new one, or another node's, in that order. With none to be had, it says what to wait for.
func (p *Pods) take(node string) (*slot, <-chan struct{}) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	i := slices.IndexFunc(p.slots, func(s *slot) bool { return s.node == node })
	if i < 0 && len(p.slots) < p.Limit {
		i, p.slots = len(p.slots), append(p.slots, &slot{node: node})
	}
	if i < 0 {
		i = slices.IndexFunc(p.slots, func(s *slot) bool { return !s.busy && p.visits[s.node] == 0 })
	}
	if i < 0 { // a node between two scripts then gets a new pod for the next
		i = slices.IndexFunc(p.slots, func(s *slot) bool { return !s.busy })
	}
	if i < 0 || p.slots[i].busy {
		return nil, p.freed
	}
	s := p.slots[i]
	p.slots = append(slices.Delete(p.slots, i, i+1), s)
	s.busy, s.node = true, node
	return s, nil
}

func (p *Pods) release(s *slot) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	s.busy = false
	close(p.freed)
	p.freed = make(chan struct{})
}

// Sweep deletes the pods that other commands have left. Unless all is set, it spares those that may still be in use.
func (p *Pods) Sweep(ctx context.Context, all bool) error {
	left, err := kube.List[corev1.Pod](ctx, p.API.Reader, kube.Query{Kind: kube.Pods, Namespace: kube.System, Labels: Label})
	if err != nil {
		return err
	}
	return parallel.ForEach(deletionsAtOnce, left, func(pod *corev1.Pod) error {
		mayBeInUse := !all && !kube.PodHasEnded(pod)
		if pod.Labels[Label] == p.id || mayBeInUse {
			return nil
		}
		return p.delete(ctx, pod.Name)
	})
}

// Close deletes the pods, once no script runs. It does not wait out an outage: the pods then end by themselves.
func (p *Pods) Close() error {
	const patience, perPod = 10 * time.Second, 20 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), patience+time.Duration(len(p.slots))*perPod)
	defer cancel()
	return parallel.ForEach(deletionsAtOnce, p.slots, func(s *slot) error { return p.remove(ctx, s) })
}
