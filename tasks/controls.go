package tasks

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kpmigrate/kpmigrate/internal/model/replacement"
	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Configure sets fields of one of the replacement's objects, in one write, so that its agents restart once. The rest
// of the object stays as its owner has it.
type Configure struct {
	Controls []replacement.Control
	To       replacement.Values
}

// Describe implements Task.
func (t Configure) Describe() Description {
	first := t.Controls[0]
	var changes []string
	var before, after string
	for _, c := range t.Controls {
		field, value := c.Path[len(c.Path)-1], t.To[c.Key()]
		if value == nil {
			changes = append(changes, "unset "+field)
		} else {
			changes, after = append(changes, fmt.Sprintf("set %s: %s", field, value)), after+fmt.Sprintf("%s: %s\n", field, value)
		}
		if c.Now != nil {
			before += fmt.Sprintf("%s: %s\n", field, c.Now)
		}
	}
	action := strings.Join(changes, " and ") + " in " + first.Ref.String()
	if first.Kind != "" && after == "" {
		action = "delete " + first.Ref.String()
	} else if first.Kind != "" {
		action = "write " + first.Ref.String()
	}
	permission := first.Ref.Kind
	if permission == kube.ConfigMaps && first.Ref.Namespace != kube.System {
		permission = replacement.ForeignConfigMaps
	}
	return Description{Action: action, Writes: []kube.Kind{permission}, Diff: func() (string, string) { return before, after }}
}

// Apply implements Task.
func (t Configure) Apply(ctx context.Context, env *Env) (bool, error) {
	first := t.Controls[0]
	live, err := env.API.Fetch(ctx, first.Ref)
	if err != nil {
		return false, err
	}
	if first.Kind != "" && t.To[first.Key()] == nil {
		if live == nil {
			return false, nil
		}
		return true, env.API.Delete(ctx, first.Ref, metav1.DeleteOptions{})
	}
	object, differs := live, false
	if live == nil && first.Kind == "" {
		return false, fmt.Errorf("%s no longer exists", first.Ref)
	} else if live == nil {
		object = kube.Encode(metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: first.Ref.Kind.APIVersion(), Kind: first.Kind},
			ObjectMeta: metav1.ObjectMeta{Namespace: first.Ref.Namespace, Name: first.Ref.Name},
		})
	}
	for _, c := range t.Controls {
		value := t.To[c.Key()]
		if differs = differs || !live.Field(c.Path...).Equal(value); value == nil {
			object = object.Without(c.Path...)
		} else {
			object = object.With(value, c.Path...)
		}
	}
	if differs {
		_, err = put(ctx, env.API, first.Ref, live, object)
	}
	return differs, err
}

// Select puts the label on Nodes by which the replacement's Override selects them, or takes it off.
type Select struct {
	On    bool
	Nodes []string // empty for the node whose step this is
}

// Describe implements Task.
func (t Select) Describe() Description {
	action := "remove the label " + replacement.Label
	if t.On {
		action = "label the node " + replacement.Label + "=on"
	}
	return Description{Action: action, Writes: []kube.Kind{kube.Nodes}}
}

// Apply implements Task.
func (t Select) Apply(ctx context.Context, env *Env) (changed bool, err error) {
	var value *string
	if t.On {
		value = new("on")
	}
	if len(t.Nodes) == 0 {
		t.Nodes = []string{env.Node}
	}
	for _, name := range t.Nodes {
		n, err := kube.Get[corev1.Node](ctx, env.API.Reader, kube.Node(name))
		if err == nil && n != nil && t.On != (n.Labels[replacement.Label] != "") {
			changed, err = true, env.API.Patch(ctx, kube.Node(name), kube.Object(nil).With(value, "metadata", "labels", replacement.Label))
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return changed, err
		}
	}
	return changed, nil
}
