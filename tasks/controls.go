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
	var changes []string
	var before, after strings.Builder
	for _, c := range t.Controls {
		if c.Now != nil {
			fmt.Fprintf(&before, "%s: %s\n", c.Field(), c.Now)
		}
		value := t.To[c.Key()]
		if value == nil {
			changes = append(changes, "unset "+c.Field())
			continue
		}
		changes = append(changes, fmt.Sprintf("set %s: %s", c.Field(), value))
		fmt.Fprintf(&after, "%s: %s\n", c.Field(), value)
	}
	ref := t.Controls[0].Ref
	action := strings.Join(changes, " and ") + " in " + ref.String()
	switch {
	case t.deletes():
		action = "delete " + ref.String()
	case t.Controls[0].Kind != "":
		action = "write " + ref.String()
	}
	permission := ref.Kind
	if permission == kube.ConfigMaps && ref.Namespace != kube.System {
		permission = replacement.ForeignConfigMaps
	}
	return Description{Action: action, Writes: []kube.Kind{permission}, Diff: func() (string, string) { return before.String(), after.String() }}
}

// deletes holds where the object exists only for a control that is to be unset.
func (t Configure) deletes() bool {
	first := t.Controls[0]
	return first.Kind != "" && t.To[first.Key()] == nil
}

// Apply implements Task.
func (t Configure) Apply(ctx context.Context, env *Env) (bool, error) {
	ref, kind := t.Controls[0].Ref, t.Controls[0].Kind
	live, err := env.API.Fetch(ctx, ref)
	if err != nil {
		return false, err
	}
	object := live
	switch {
	case t.deletes() && live == nil:
		return false, nil
	case t.deletes():
		return true, env.API.Delete(ctx, ref, metav1.DeleteOptions{})
	case live == nil && kind == "":
		return false, fmt.Errorf("%s no longer exists", ref)
	case live == nil:
		object = kube.Encode(metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: ref.Kind.APIVersion(), Kind: kind},
			ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name},
		})
	}
	differs := false
	for _, c := range t.Controls {
		value := t.To[c.Key()]
		differs = differs || !live.Field(c.Path...).Equal(value)
		if value == nil {
			object = object.Without(c.Path...)
		} else {
			object = object.With(value, c.Path...)
		}
	}
	if !differs {
		return false, nil
	}
	_, err = put(ctx, env.API, ref, live, object)
	return true, err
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
	patch := kube.Object(nil).With(value, "metadata", "labels", replacement.Label)
	for _, name := range t.Nodes {
		node, err := kube.Get[corev1.Node](ctx, env.API.Reader, kube.Node(name))
		if err != nil {
			return changed, err
		}
		if node == nil || t.On == (node.Labels[replacement.Label] != "") {
			continue
		}
		changed = true
		if err := env.API.Patch(ctx, kube.Node(name), patch); err != nil && !apierrors.IsNotFound(err) {
			return changed, err
		}
	}
	return changed, nil
}
