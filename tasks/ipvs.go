package tasks

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
)

// shortLease is how long a diversion outlives a run that dies while it waits.
const shortLease = 30 * time.Second

// handoverLease covers the waits for the old proxy to go and for the new one to sync, in which nothing renews it.
func (e *Env) handoverLease() time.Duration { return shortLease + 2*e.Timeout }

// Divert sends new connections past IPVS, and waits for the open ones to end. It may start before the node's turn, so
// that many nodes wait at once, and then keeps the diversion current until that comes.
type Divert struct {
	Scope  netfilter.Scope
	Source netip.Addr
	Grace  time.Duration
	Losses ways.Losses
}

// Describe implements Task.
func (t Divert) Describe() Description {
	return Description{Action: fmt.Sprintf("send new connections past IPVS, and give the open ones %s to end", t.Grace), Needs: Traffic}
}

// Apply implements Task.
func (t Divert) Apply(ctx context.Context, env *Env) (bool, error) {
	if err := env.guardRules(ctx, netfilter.WithdrawScript(t.Scope)); err != nil {
		return false, err
	}
	diversion := netfilter.NewDiversion(env.Host, t.Scope, t.Source)
	waiting := newCountdown(env, t.Grace)
	if traffic, err := diversion.Follow(ctx, env.handoverLease()); err != nil || traffic.Servers == 0 {
		return false, err
	}
	if err := t.prove(ctx, env); err != nil {
		return true, err
	}
	return true, t.followUntilTurn(ctx, env, diversion, waiting)
}

// followUntilTurn keeps the diversion current until the open connections have had their time and the node has its turn.
// It removes the diversion if the node will get no turn.
func (t Divert) followUntilTurn(ctx context.Context, env *Env, diversion *netfilter.Diversion, waiting *countdown) error {
	turn := make(chan bool, 1)
	go func() { turn <- env.AwaitTurn() }()
	hasTurn, drained := false, false
	for !hasTurn || !drained {
		traffic, err := diversion.Follow(ctx, max(shortLease, 4*waiting.nextLook()))
		if err != nil {
			return err
		}
		drained = waiting.over(traffic.Open)
		if drained && hasTurn {
			break
		}
		if !drained {
			env.Idle()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-waiting.pause():
		case hasTurn = <-turn:
			if !hasTurn {
				_, err = netfilter.Clean(ctx, env.Host, t.Scope)
				return err
			}
		}
	}
	_, err := diversion.Follow(ctx, env.handoverLease())
	return err
}

func (t Divert) prove(ctx context.Context, env *Env) error {
	pods, err := env.pods(ctx, env.API.Reader, "")
	if err != nil {
		return err
	}
	comparison, _, err := env.compareTraffic(ctx, env.traffic, pods, t.Losses)
	if err != nil {
		return err
	}
	return verdictError(health.JudgeWays("these work through IPVS, but not through NAT rules", comparison.Lost))
}

// FreezeDiversion brings the diversion up to date for the last time, just before the proxy that it follows stops.
type FreezeDiversion struct {
	Scope  netfilter.Scope
	Source netip.Addr
	// GuardForeign is set where the new proxy deletes everyone's virtual servers, and the operator has not accepted that.
	GuardForeign bool
}

// Describe implements Task.
func (FreezeDiversion) Describe() Description {
	return Description{Action: "copy the ipvs rules as a bridge"}
}

// Apply implements Task.
func (t FreezeDiversion) Apply(ctx context.Context, env *Env) (bool, error) {
	if err := env.guardRules(ctx, netfilter.WithdrawScript(t.Scope)); err != nil {
		return false, err
	}
	traffic, err := netfilter.NewDiversion(env.Host, t.Scope, t.Source).Follow(ctx, env.handoverLease())
	if err != nil {
		return false, err
	}
	if t.GuardForeign && len(traffic.Foreign) > 0 {
		return true, fmt.Errorf("IPVS servers that are not kube-proxy's have appeared since the plan (%s), and the new proxy would delete them: move them",
			strings.Join(traffic.Foreign, ", "))
	}
	reportCut(env, traffic.Open)
	return traffic.Servers > 0, nil
}

// AwaitConnections waits for the connections through IPVS to end, where something else takes the new ones.
type AwaitConnections struct {
	Scope netfilter.Scope
	Grace time.Duration
}

// Describe implements Task.
func (t AwaitConnections) Describe() Description {
	return Description{Action: fmt.Sprintf("give connections through IPVS %s to end", t.Grace), ReadOnly: true}
}

// Apply implements Task.
func (t AwaitConnections) Apply(ctx context.Context, env *Env) (bool, error) {
	waiting := newCountdown(env, t.Grace)
	for {
		waiting.nextLook()
		traffic, err := netfilter.ReadTraffic(ctx, env.Host, t.Scope)
		if err != nil || waiting.over(traffic.Open) {
			reportCut(env, traffic.Open)
			return false, err
		}
		env.Idle()
		select {
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-waiting.pause():
		}
	}
}

func reportCut(env *Env, open int) {
	if open > 0 {
		env.Notice(fmt.Sprintf("cutting %s through IPVS; --ipvs-drain-timeout sets how long they get", openConnections(open)))
	}
}

func openConnections(count int) netfilter.Count {
	return netfilter.Count{Kind: "open connections", N: count}
}

// countdown paces a wait for connections, and shows their number.
type countdown struct {
	env             *Env
	deadline        time.Time
	looked, shownAt time.Time
	shown           int
}

func newCountdown(env *Env, grace time.Duration) *countdown {
	return &countdown{env: env, deadline: time.Now().Add(grace), looked: time.Now()}
}

// nextLook returns the time since the last one began.
func (c *countdown) nextLook() (round time.Duration) {
	round = time.Since(c.looked)
	c.looked = time.Now()
	return round
}

// pause lasts at least a second, and longer where a look takes long.
func (c *countdown) pause() <-chan time.Time {
	return time.After(max(time.Second, min(restAfter(time.Since(c.looked)), time.Until(c.deadline))))
}

// over reports whether the connections have ended, or their time has. Meanwhile it shows their number now and then.
func (c *countdown) over(open int) bool {
	const showEvery = 10 * time.Second
	left := time.Until(c.deadline)
	if open == 0 || left <= 0 {
		return true
	}
	if open != c.shown && time.Since(c.shownAt) >= showEvery {
		c.shown, c.shownAt = open, time.Now()
		c.env.Notice(fmt.Sprintf("waiting up to %s for %s through IPVS", left.Round(time.Second), openConnections(open)))
	}
	return false
}
