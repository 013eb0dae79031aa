package facts

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/base/parallel"
	"github.com/kpmigrate/kpmigrate/internal/host/hostscript"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
	"github.com/kpmigrate/kpmigrate/internal/record"
)

// Traces is what the tool has left that no proxy depends on.
type Traces struct {
	Objects []kube.Ref         // a killed run's witness Services, Events, journals and evidence, then the record
	Pods    []kube.Ref         // the installer's, with the label by which a DaemonSet of ours had adopted them
	Dirs    map[*Node][]string // on hosts
}

// ReadTraces looks for them in the API and on every host that was read.
func (w *World) ReadTraces(ctx context.Context, source Source) (Traces, error) {
	traces := Traces{Dirs: map[*Node][]string{}}
	for _, service := range w.Ways.Services {
		name, inSystem := strings.CutPrefix(service.Name, kube.System+"/")
		if inSystem && strings.HasPrefix(name, ways.WitnessPrefix) {
			traces.Objects = append(traces.Objects, kube.Services.In(kube.System, name))
		}
	}
	list := func(into *[]kube.Ref, query kube.Query) error {
		return kube.Each(ctx, source.API, query, func(object *metav1.PartialObjectMetadata) {
			*into = append(*into, query.Kind.In(object.Namespace, object.Name))
		})
	}
	err := errors.Join(
		list(&traces.Objects, kube.Query{Kind: kube.Events, Namespace: metav1.NamespaceDefault, Labels: record.RunLabel}),
		list(&traces.Objects, record.Chunks()),
		list(&traces.Objects, kube.Query{Kind: kube.ConfigMaps, Namespace: kube.System, Fields: "metadata.name=" + record.Ref().Name}),
		list(&traces.Pods, kube.Query{Kind: kube.Pods, Namespace: kube.System, Labels: layout.OwnerLabel}))
	var mutex sync.Mutex
	hostsErr := parallel.ForEach(source.Forks, w.Nodes, func(n *Node) (err error) {
		if n.Access != Shell || n.LeftAlone() {
			return nil
		}
		var dirs []string
		source.Visit(*n.Host, func(host remote.Runner) { dirs, err = hostscript.Traces(ctx, host) })
		if err != nil {
			return fmt.Errorf("%s: %w", n.DisplayName(), err)
		}
		mutex.Lock()
		defer mutex.Unlock()
		if len(dirs) > 0 {
			traces.Dirs[n] = dirs
		}
		return nil
	})
	return traces, errors.Join(err, hostsErr)
}
