// Package replacement recognises the network plugins that can do kube-proxy's job, and judges whether they do.
package replacement

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kpmigrate/kpmigrate/internal/kube"
)

// Replacement is an installed plugin, switched on or not.
type Replacement struct {
	Name               string
	Installed          time.Time
	ViaClusterIP       string
	AnswersHealthPort  bool
	HealthPortSetting  string
	OwnsVirtualServers bool
	RefusesIPVS        bool
	FightsProxy        bool
	Caution            string
}

// Reads lists the kinds that this package gets or lists.
func Reads() []kube.Kind { return nil }

// Find returns nil when no replacement is installed.
func Find(ctx context.Context, api kube.Reader, daemonSets []*appsv1.DaemonSet, nodes map[string]map[string]string) (*Replacement, error) {
	return nil, nil
}

// NotReady says why the replacement does not serve a node, or nothing when it does.
func (r *Replacement) NotReady(node string) string { return errors.ErrUnsupported.Error() }

// Recheck is NotReady from fresh reads of one node.
func (r *Replacement) Recheck(ctx context.Context, api kube.Reader, node string) (string, error) {
	return "", errors.ErrUnsupported
}
