package facts

import (
	"context"
	"sync"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/observe/health"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// hearAgents asks the replacement's agents, where they may carry Services. One that cannot be asked is judged by its
// objects, and asked again before anything relies on it.
func (w *World) hearAgents(ctx context.Context, source Source) {
	r := w.Replacement
	if r == nil || !r.On && w.Record.Wanted.Replacement == "" && w.Record.Unfinished() == nil {
		return
	}
	var mutex sync.Mutex
	answers := map[string]*hostscript.Agent{}
	parallel.Do(source.Forks, w.Nodes, func(n *Node) {
		question := r.Question(n.Name)
		if question == nil || n.Access != Shell {
			return
		}
		source.Visit(*n.Host, func(host remote.Runner) {
			answer, _ := hostscript.AskAgent(ctx, host, *question) // the answer is then nil
			mutex.Lock()
			defer mutex.Unlock()
			answers[n.Name] = answer
		})
	})
	for _, n := range w.Nodes {
		if answers[n.Name] != nil {
			r.Hear(n.Name, answers[n.Name])
		}
	}
}

// judgeReplacement covers a node that has lost its proxy to a replacement that we recognise. Its Services may work for
// a while yet, by rules that nothing keeps fresh or until the agent's next start.
func (w *World) judgeReplacement(n *Node, wanted map[string]layout.State) health.Verdict {
	r := w.Replacement
	if r == nil || wanted[n.Name] != layout.None || r.Name != w.Record.Wanted.Replacement || n.Labels.Slot == layout.SlotOff {
		return health.Verdict{}
	}
	if fault := r.Failing(n.Name); fault != "" {
		return health.Verdict{Kind: health.Traffic, Fault: replacement.Anonymous(fault, n.Name)}
	}
	return health.Verdict{}
}
