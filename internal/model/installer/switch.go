package installer

import (
	"context"
	"fmt"

	"github.com/kpmigrate/kpmigrate/internal/reach/kube"
)

// Switch is a setting in an API object that stops an installer from re-creating kube-proxy.
type Switch struct {
	Title string
	Ref   kube.Ref
	// Management is set when the object lives in Cluster API's management cluster.
	Management bool
	// On and Off are the values that we write. On keeps the installer from making a proxy, as proxy.disabled: true does.
	On, Off string
	read    func(kube.Object) (value string, supported bool)
	patch   func(object kube.Object, value string) kube.Object
}

// Read returns the current value. It is unsupported when the object is missing or cannot hold the setting.
func (s Switch) Read(ctx context.Context, api kube.Reader) (value string, supported bool, err error) {
	object, err := api.Fetch(ctx, s.Ref)
	if object == nil {
		return "", false, err
	}
	value, supported = s.read(object)
	return value, supported, nil
}

// Write changes the setting and nothing else.
func (s Switch) Write(ctx context.Context, api kube.Client, value string) (changed bool, err error) {
	object, err := api.Fetch(ctx, s.Ref)
	if err != nil {
		return false, err
	}
	current, supported := s.read(object)
	if !supported {
		return false, fmt.Errorf("%s can no longer hold %s", s.Ref, s.Title)
	}
	if current == value {
		return false, nil
	}
	return true, api.Patch(ctx, s.Ref, s.patch(object, value).With(object.Meta().ResourceVersion, "metadata", "resourceVersion"))
}
