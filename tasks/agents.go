package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

// selfRestart is how long an agent that restarts by itself gets to do so, before its pod is replaced.
const selfRestart = 20 * time.Second

// Agents waits until the replacement's agents are as wanted, by their own word wherever there is a shell to ask them.
type Agents struct {
	Name  string
	Want  replacement.Want
	Nodes []string // empty for the node whose step this is
	// Restart replaces a pod, once, where that is what it takes. Several nodes then go in turn, as --serial says.
	Restart bool
}

// Describe implements Task.
func (t Agents) Describe() Description {
	where := "on the node"
	if len(t.Nodes) > 0 {
		where = "on each node"
	}
	state := map[replacement.Want]string{
		replacement.Ready: "is ready", replacement.Direct: "reaches the API at its own address",
		replacement.Serving: "serves Services", replacement.Answering: "serves Services and its health port",
		replacement.Harmless: "leaves kube-proxy's rules alone", replacement.Off: "has left Services to kube-proxy",
	}[t.Want]
	if !t.Restart {
		return Description{Action: fmt.Sprintf("wait until %s %s %s", t.Name, state, where), ReadOnly: true}
	}
	return Description{Action: fmt.Sprintf("make sure that %s %s %s, restarting its agent if need be", t.Name, state, where), Writes: []kube.Kind{kube.Evictions}}
}

// Apply implements Task.
func (t Agents) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	defer env.keepPulsing(ctx)()
	nodes := t.Nodes
	if len(nodes) == 0 {
		nodes = []string{env.Node}
	}
	for done := 0; done < len(nodes) && err == nil; {
		batch := nodes[done:]
		if t.Restart && t.Want != replacement.Harmless { // for that one, nodes may be without Services meanwhile
			batch = batch[:min(len(batch), env.Fleet.Width(done, len(nodes)))]
		}
		w := agentWait{Agents: t, env: env, pending: batch, began: time.Now(), restarted: map[string]kube.Ref{}, seen: map[kube.Ref]bool{}}
		err = w.run(ctx)
		changed, done = changed || len(w.restarted) > 0, done+len(batch)
	}
	return changed, err
}

// agentWait is the wait for one batch of nodes.
type agentWait struct {
	Agents
	env       *Env
	pending   []string
	began     time.Time
	restarted map[string]kube.Ref // the pod that we ended, by node
	seen      map[kube.Ref]bool
}

// run starts the timeout anew whenever a node is done or has its first new pod, since an operator's rollout takes as
// long as the cluster is large.
func (w *agentWait) run(ctx context.Context) error {
	for renewals := 2*len(w.pending) + 1; len(w.pending) > 0; renewals-- {
		pending, pods := len(w.pending), len(w.seen)
		err := wait.Until(ctx, w.env.Timeout, 500*time.Millisecond+time.Duration(pending)*10*time.Millisecond, func(ctx context.Context) error {
			reason, err := w.look(ctx)
			if progress := len(w.pending) < pending || len(w.seen) > pods && renewals > len(w.pending); err != nil || progress {
				return err
			}
			return wait.Pendingf("%s", reason)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// look drops the nodes that are done, restarts what needs it, and says what the first of the rest lacks.
func (w *agentWait) look(ctx context.Context) (reason string, err error) {
	r, nodes, err := w.env.Replacement.Again(ctx, w.env.API.Reader, w.pending)
	if err != nil {
		return "", err
	}
	if err := hearAgents(ctx, w.env, r, nodes); err != nil {
		return "", err
	}
	var pending []string
	for _, node := range nodes {
		lack, pod := r.Lacks(node, w.Want), r.Pod(node)
		w.seen[pod] = true
		ended, restarted := w.restarted[node]
		if restarted && pod == ended {
			lack = replacement.Lack{Reason: fmt.Sprintf("%s has not ended yet", pod)}
		}
		if lack.Reason == "" {
			continue
		}
		if !restarted && pod.Name != "" && w.needsRestart(lack) {
			if err := w.restart(ctx, r, node); err != nil {
				return "", err
			}
		}
		if pending = append(pending, node); reason == "" {
			reason = lack.Reason
		}
	}
	w.pending = pending
	return reason, nil
}

func (w *agentWait) needsRestart(lack replacement.Lack) bool {
	helps := lack.Restart || w.Want == replacement.Ready
	return w.Restart && helps && (!lack.Passing || time.Since(w.began) > selfRestart)
}

// restart evicts the pod, which honours its disruption budget and needs no right to delete pods outside kube-system.
func (w *agentWait) restart(ctx context.Context, r *replacement.Replacement, node string) error {
	pod := r.Pod(node)
	err := w.env.API.Evict(ctx, pod, r.PodUID(node))
	if errors.Is(err, kube.ErrUnavailable) || apierrors.IsTooManyRequests(err) {
		return wait.Pending(err)
	}
	if err == nil || apierrors.IsNotFound(err) {
		w.restarted[node], err = pod, nil
	}
	return err
}

func hearAgents(ctx context.Context, env *Env, r *replacement.Replacement, nodes []string) error {
	var mutex sync.Mutex
	answers := map[string]*hostscript.Agent{}
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return r.Question(node) == nil })
	err := env.onEach(nodes, func(env *Env) error {
		agent, err := hostscript.AskAgent(ctx, env.Vantage.Node, *r.Question(env.Node))
		if err == nil {
			mutex.Lock()
			defer mutex.Unlock()
			answers[env.Node] = agent
		}
		return err
	})
	for node, agent := range answers {
		r.Hear(node, agent)
	}
	return err
}
