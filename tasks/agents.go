package tasks

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
)

const (
	// selfRestart is how long an agent that restarts by itself gets to do so, before its pod is replaced.
	selfRestart = 20 * time.Second
	// tolerableOutage is how long traffic may keep failing while agents switch. Beside real Calico, a switch that worked
	// lost connections for 3 to 5 s.
	tolerableOutage = 12 * time.Second
	// guardedNodes bounds what one look at the traffic costs in a large cluster.
	guardedNodes = 3
	// syncInterval spares the cluster, since each forced sync is one on every node.
	syncInterval = 2 * time.Second
)

// Agents waits until the replacement's agents are as wanted, by their own word wherever there is a shell to ask them.
type Agents struct {
	Name  string
	Want  replacement.Want
	Nodes []string // empty for the node whose step this is

	// Restart lets the task replace a pod, once, where that is what it takes. Several nodes then go in turn, as --serial
	// says, and never more at once than the DaemonSet's maxUnavailable.
	Restart bool
	// Regardless replaces the pod even if the agent is as wanted.
	Regardless bool
	// Guard is a check of a node's traffic. The wait fails early if it keeps failing where an agent is not done, and
	// at once if a node's lifeline has fired.
	Guard Task
	// ForcesSyncs is for agents that are giving up health ports, so that kube-proxy takes each as soon as it is free.
	ForcesSyncs bool
}

var wantPhrases = map[replacement.Want]string{
	replacement.Ready:        "is ready",
	replacement.Direct:       "reaches the API at its own address",
	replacement.Serving:      "serves Services",
	replacement.Answering:    "serves Services and its health port",
	replacement.Reconfigured: "has read its new settings",
	replacement.Harmless:     "leaves kube-proxy's rules alone",
	replacement.Off:          "has left Services to kube-proxy",
}

// Describe implements Task.
func (t Agents) Describe() Description {
	where := "on the node"
	if len(t.Nodes) > 0 {
		where = "on each node"
	}
	state := fmt.Sprintf("%s %s %s", t.Name, wantPhrases[t.Want], where)
	d := Description{Action: "wait until " + state, ReadOnly: true}
	if t.Restart {
		d = Description{Action: "make sure that " + state + ", restarting its agent if need be", Writes: []kube.Kind{kube.Evictions}}
	}
	if t.ForcesSyncs {
		d.Writes = append(d.Writes, kube.Services)
	}
	return d
}

// Apply implements Task.
func (t Agents) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	nodes := t.Nodes
	if len(nodes) == 0 {
		nodes = []string{env.Node}
	}
	for done := 0; done < len(nodes); {
		batch := nodes[done:]
		// Agents that are to become harmless restart by themselves, all at once, and nodes may be without Services meanwhile.
		if t.Restart && t.Want != replacement.Harmless {
			batch = batch[:min(len(batch), env.Fleet.Width(done, len(nodes)))]
		}
		w := newAgentWait(t, env, batch)
		err := w.run(ctx)
		changed = changed || len(w.ended) > 0
		if err != nil {
			return changed, err
		}
		done += len(batch)
	}
	return changed, nil
}

// eviction is a pod that we ended.
type eviction struct {
	pod kube.Ref
	at  time.Time
}

// agentWait is the wait for one batch of nodes.
type agentWait struct {
	Agents
	env     *Env
	pending []string
	began   time.Time
	seen    map[kube.Ref]bool // every pod so far

	ended      map[string]eviction // by node
	restarting map[string]bool     // the nodes that hold a place in the replacement's Restarts
	queued     bool                // at the last look, a restart had to wait for a place

	failingSince time.Time // zero while the Guard passes
	syncedAt     time.Time
}

func newAgentWait(t Agents, env *Env, nodes []string) *agentWait {
	return &agentWait{
		Agents: t, env: env, pending: nodes, began: time.Now(),
		seen: map[kube.Ref]bool{}, ended: map[string]eviction{}, restarting: map[string]bool{},
	}
}

// run starts the timeout anew whenever a node is done or has its first new pod, since an operator's rollout takes as
// long as the cluster is large. A pod that is replaced again and again earns no more time.
func (w *agentWait) run(ctx context.Context) error {
	defer w.releaseAllBut(nil)
	for renewals := 2*len(w.pending) + 1; len(w.pending) > 0; renewals-- {
		pendingBefore, podsBefore := len(w.pending), len(w.seen)
		interval := 500*time.Millisecond + time.Duration(pendingBefore)*10*time.Millisecond
		err := wait.Until(ctx, w.env.Timeout, interval, func(ctx context.Context) error {
			reason, err := w.look(ctx)
			if err != nil {
				return err
			}
			hasNewPod := len(w.seen) > podsBefore && renewals > len(w.pending)
			if len(w.pending) < pendingBefore || hasNewPod {
				return nil
			}
			return wait.Pendingf("%s", reason)
		})
		// Other nodes' turns hold all the places, and have their own timeouts.
		waitsForOthers := errors.Is(err, wait.ErrTimeout) && w.queued && len(w.restarting) == 0
		if waitsForOthers {
			renewals++
		} else if err != nil {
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
	lacks := map[string]replacement.Lack{}
	w.pending = nil
	for _, node := range nodes {
		if w.Guard != nil && r.HasCutOff(node) {
			return "", fmt.Errorf("%s: %w", node, hostscript.ErrCutOff)
		}
		w.seen[r.Pod(node)] = true
		if lack := w.lack(r, node); lack.Reason != "" {
			lacks[node] = lack
			w.pending = append(w.pending, node)
		}
	}
	w.releaseAllBut(lacks)
	if len(w.pending) == 0 {
		return "", nil
	}
	w.queued = false
	for _, node := range w.pending {
		if err := w.restartIfNeeded(ctx, r, node, lacks[node]); err != nil {
			return "", err
		}
	}
	reason = lacks[w.pending[0]].Reason
	if err := w.forceSyncs(ctx); err != nil {
		return "", err
	}
	return reason, w.guardTraffic(ctx, reason)
}

func (w *agentWait) lack(r *replacement.Replacement, node string) replacement.Lack {
	pod := r.Pod(node)
	ended, hasEnded := w.ended[node]
	switch {
	case hasEnded && pod == ended.pod:
		return replacement.Lack{Reason: fmt.Sprintf("%s has not ended yet", pod)}
	// calico-node has no grace period, so its next pod starts beside the old Felix, and is found ready by that one's answer.
	case hasEnded && r.RunsSince(node, ended.at):
		return replacement.Lack{Reason: fmt.Sprintf("the process of %s has not ended yet", ended.pod)}
	case !hasEnded && w.Regardless:
		return replacement.Lack{Reason: fmt.Sprintf("%s has yet to restart", pod), Restart: true}
	}
	return r.Lacks(node, w.Want)
}

// releaseAllBut gives back the places of the nodes that lack nothing any more.
func (w *agentWait) releaseAllBut(lacks map[string]replacement.Lack) {
	for node := range w.restarting {
		if _, lacksSomething := lacks[node]; !lacksSomething {
			delete(w.restarting, node)
			w.env.Replacement.Restarts.Release(1)
		}
	}
}

// restartIfNeeded evicts the pod, which honours its disruption budget and needs no right to delete pods outside kube-system.
func (w *agentWait) restartIfNeeded(ctx context.Context, r *replacement.Replacement, node string, lack replacement.Lack) error {
	pod := r.Pod(node)
	_, hasEnded := w.ended[node]
	helps := lack.Restart || w.Want == replacement.Ready
	mayMendItself := lack.Passing && time.Since(w.began) <= selfRestart
	if !w.Restart || hasEnded || pod.Name == "" || !helps || mayMendItself {
		return nil
	}
	if !w.restarting[node] && !r.Restarts.TryAcquire(1) {
		w.queued = true
		return nil
	}
	w.restarting[node] = true
	ending := eviction{pod, time.Now()}
	err := w.env.API.Evict(ctx, pod, r.PodUID(node))
	switch {
	case errors.Is(err, kube.ErrUnavailable) || apierrors.IsTooManyRequests(err):
		return wait.Pending(err)
	case err != nil && !apierrors.IsNotFound(err):
		return err
	}
	w.ended[node] = ending
	return nil
}

func (w *agentWait) forceSyncs(ctx context.Context) error {
	if !w.ForcesSyncs || time.Since(w.syncedAt) < syncInterval {
		return nil
	}
	w.syncedAt = time.Now()
	return forceSync(ctx, w.env)
}

// guardTraffic ends the wait once traffic shows that the switch has failed. A Felix that cannot load its programs, for
// one, has already taken the old data plane down, and would keep us waiting for the whole timeout.
func (w *agentWait) guardTraffic(ctx context.Context, reason string) error {
	if w.Guard == nil {
		return nil
	}
	began := time.Now()
	err := w.env.onEach(w.pending[:min(len(w.pending), guardedNodes)], func(env *Env) error {
		notice := env.Notice
		env.Notice = func(string) {} // the probe after the wait gives each notice once
		defer func() { env.Notice = notice }()
		env.Proof.Ledger = &ways.Ledger{} // what passes now may still go through kube-proxy, and proves nothing
		_, err := w.Guard.Apply(ctx, env)
		return err
	})
	switch {
	case err == nil:
		w.failingSince = time.Time{}
	case w.failingSince.IsZero():
		w.failingSince = began
	case time.Since(w.failingSince) >= tolerableOutage:
		// The cause is flattened, so that no retry starts the wait again.
		return fmt.Errorf("%s. Meanwhile traffic has failed for %s: %s", reason, time.Since(w.failingSince).Round(time.Second), err.Error())
	}
	return nil
}

// hearAgents asks the agents on those of the nodes that have a shell, and tells r what they say.
func hearAgents(ctx context.Context, env *Env, r *replacement.Replacement, nodes []string) error {
	var askable []string
	for _, node := range nodes {
		if r.Question(node) != nil {
			askable = append(askable, node)
		}
	}
	var mutex sync.Mutex
	answers := map[string]*hostscript.Agent{}
	err := env.onEach(askable, func(env *Env) error {
		agent, err := hostscript.AskAgent(ctx, env.Vantage.Node, *r.Question(env.Node))
		if err != nil {
			return err
		}
		mutex.Lock()
		defer mutex.Unlock()
		answers[env.Node] = agent
		return nil
	})
	for node, agent := range answers {
		r.Hear(node, agent)
	}
	return err
}
