// Package sim is a cluster in memory, for fast tests of the whole tool. It stands behind the tool's two seams, the
// Kubernetes API's http.RoundTripper and each host's remote.Runner. It opens no socket and starts no goroutine, so it
// works in a testing/synctest bubble: what the clock has made due happens at the next call.
//
// Methods panic when a test names a host or an object that does not exist.
package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/testenv/sim/machine"
)

// World is a cluster and its hosts. It is safe for concurrent use.
type World struct {
	mutex sync.Mutex
	store
	options       Options
	ca            *authority
	hosts         []*host
	denials       [][2]string
	apiDown       bool
	tunnelled     bool
	mostShellPods int
	writes        []Write
	tokenKey      int

	// Hosts count from the world's creation, so that a world can be cloned into a bubble that has another clock.
	clock time.Duration
	wall  time.Time
}

type host struct {
	*machine.Machine
	Newcomer
	address       string
	unreachable   bool
	disablesProxy bool // as a server of k3s or RKE2 was last started
}

// Clone returns an independent copy with an empty log of writes. Its time goes on from the caller's clock.
func (w *World) Clone() *World {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	c := &World{
		store: w.clone(), options: w.options, ca: w.ca, tokenKey: w.tokenKey, denials: slices.Clone(w.denials), apiDown: w.apiDown,
		clock: w.clock, wall: time.Now(),
	}
	for _, h := range w.hosts {
		copied := *h
		copied.Machine = h.Clone()
		c.hosts = append(c.hosts, &copied)
	}
	return c
}

// enter locks the world and plays what has become due, in order. It returns the function that unlocks.
func (w *World) enter() func() {
	w.mutex.Lock()
	now := time.Now()
	end := w.clock + max(now.Sub(w.wall), 0)
	for {
		var first *host
		next := end
		for _, h := range w.hosts {
			if at, found := h.Next(); found && at <= next {
				first, next = h, at
			}
		}
		w.clock, w.wall = next, now.Add(next-end)
		if first == nil {
			return w.mutex.Unlock
		}
		before := w.version
		first.Sync(cluster{w}, w.clock)
		if w.version != before {
			w.settle()
		}
	}
}

// change is enter for a method that the controllers must react to.
func (w *World) change() func() {
	leave := w.enter()
	w.syncHosts()
	return func() {
		defer leave()
		w.settle()
	}
}

func (w *World) syncHosts() {
	for _, h := range w.hosts {
		h.Sync(cluster{w}, w.clock)
	}
}

func (w *World) timestamp() metav1.Time { return metav1.NewTime(w.wall.Truncate(time.Second)) }

func parseVersion(text string) *version.Version { return version.MustParseGeneric(text) }

func (w *World) atLeast(least string) bool {
	return parseVersion(w.options.Version).AtLeast(parseVersion(least))
}

func (w *World) findHost(name string) *host {
	if i := slices.IndexFunc(w.hosts, func(h *host) bool { return h.Machine.Name == name || h.address == name }); i >= 0 {
		return w.hosts[i]
	}
	return nil
}

func (w *World) host(name string) *host {
	h := w.findHost(name)
	if h == nil {
		panic("sim: no host is named " + name)
	}
	return h
}

// Hosts lists the hosts' names, which are also their Nodes', in the order in which they joined.
func (w *World) Hosts() (names []string) {
	defer w.enter()()
	for _, h := range w.hosts {
		names = append(names, h.Machine.Name)
	}
	return names
}

// On lets a test read or change anything on a host. The function must not call the World.
func (w *World) On(name string, do func(*machine.Machine)) {
	defer w.change()()
	do(w.host(name).Machine)
}

// Processes lists a host's proxies, oldest first.
func (w *World) Processes(name string) (processes []machine.Process) {
	w.On(name, func(m *machine.Machine) { processes = m.Processes() })
	return processes
}

// Stats counts from New, Join or ResetStats.
func (w *World) Stats(name string) (stats machine.Stats) {
	w.On(name, func(m *machine.Machine) { stats = m.Stats })
	return stats
}

// File has no Data when it does not exist.
func (w *World) File(name, path string) (f hostscript.File) {
	w.On(name, func(m *machine.Machine) { f = m.File(path) })
	return f
}

// ResetStats starts every host's Stats, and the log of writes, anew.
func (w *World) ResetStats() {
	defer w.change()()
	w.writes = nil
	for _, h := range w.hosts {
		h.ResetStats()
	}
}

// Writes lists the writes of all clients that reached the API or a host, whatever the answer was.
func (w *World) Writes() []Write {
	defer w.enter()()
	return slices.Clone(w.writes)
}

// Object returns nil when the object does not exist.
func (w *World) Object(ref kube.Ref) kube.Object {
	defer w.enter()()
	if e := w.find(ref); e != nil {
		return e.json(ref.Kind)
	}
	return nil
}

// Apply creates or replaces the objects in YAML documents. A kind that is not built in is served from then on.
func (w *World) Apply(documents string) {
	defer w.change()()
	w.apply(documents)
}

func kindOf(apiVersion, name string) kube.Kind {
	plural, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: name})
	return kube.Kind(apiVersion + "/" + plural.Resource)
}

func (w *World) apply(documents string) {
	for document := range strings.SplitSeq(documents, "\n---\n") {
		body := kube.Object(must(yaml.YAMLToJSON([]byte(document))))
		head := kube.MustAs[metav1.PartialObjectMetadata](body)
		ref := kindOf(head.APIVersion, head.Kind).In(head.Namespace, head.Name)
		o := must(decodeObject(ref, body))
		o.SetUID("")
		o.SetResourceVersion("")
		if old := w.find(ref); old != nil {
			o.SetResourceVersion(old.GetResourceVersion())
			must(w.update(request{verb: "update", ref: ref}, old, o))
		} else {
			must(w.create(ref.Kind, o))
		}
	}
}

// Patch applies a JSON merge patch, written as YAML or JSON, to an object and to its status.
func (w *World) Patch(ref kube.Ref, patch string) {
	defer w.change()()
	body := kube.Object(must(yaml.YAMLToJSON([]byte(patch))))
	must(w.act(request{verb: "patch", ref: ref, body: body}))
	if status := body.Field("status"); status != nil {
		must(w.act(request{verb: "patch", ref: ref, subresource: "status", body: fmt.Appendf(nil, `{"status":%s}`, status)}))
	}
}

// Delete removes an object as kubectl would.
func (w *World) Delete(ref kube.Ref) {
	defer w.change()()
	must(w.act(request{verb: "delete", ref: ref}))
}
