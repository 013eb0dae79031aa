package facts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/model/installer"
	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/inventory"
)

// readInstallers recognises those that manage the whole cluster, and reads their switches.
func (w *World) readInstallers(ctx context.Context, source Source) error {
	inventoried := map[string]string{}
	if slices.ContainsFunc(source.Hosts, func(h inventory.Host) bool { return h.Kubespray && !h.KubespraySkipsProxy }) {
		inventoried["inventory"] = "kubespray"
	}
	for _, i := range installer.All() {
		var annotations map[string]string
		manages := i.Managed(inventoried)
		if at := slices.IndexFunc(w.Nodes, func(n *Node) bool { return i.Managed(n.Object.Labels, n.Object.Annotations, n.system()) }); at >= 0 {
			manages, annotations = true, w.Nodes[at].Object.Annotations
		} else if i.Keeps.Name != "" {
			object, err := source.API.Fetch(ctx, i.Keeps)
			if manages = object != nil; err != nil {
				return err
			}
		}
		wiped := slices.ContainsFunc(w.Installers, func(other installer.Installer) bool { return other.Wipes == i.Name })
		if wiped {
			i.Threat = nil
		}
		if manages {
			w.Installers = append(w.Installers, i)
		}
		if manages && i.Places != nil {
			if err := w.readSwitch(ctx, source, i.Switch, i.Places(annotations)); err != nil {
				return err
			}
		}
		// A switch that would not last is not set. One that an earlier run set stays within reach of its rollback.
		if wiped && w.Switches[i.Switch] != w.SwitchPlace[i.Switch].On {
			delete(w.Switches, i.Switch)
			delete(w.SwitchPlace, i.Switch)
		}
	}
	return nil
}

func (n *Node) system() map[string]string {
	name, _, _ := strings.Cut(n.Object.Status.NodeInfo.OSImage, " ")
	return map[string]string{"system": name}
}

// readSwitch takes the first of the places that can hold the setting.
func (w *World) readSwitch(ctx context.Context, source Source, name layout.Switch, places []installer.Switch) error {
	api, elsewhere := &source.API, places[0].Management
	if elsewhere {
		if api = source.Management; api == nil {
			return nil
		}
	}
	for _, place := range places {
		value, supported, err := place.Read(ctx, *api)
		if supported {
			w.Switches[name], w.SwitchPlace[name] = value, place
		}
		if supported || err != nil {
			return err
		}
	}
	if elsewhere {
		return fmt.Errorf("the management cluster has no %s: check --management-kubeconfig", places[0].Ref)
	}
	return nil
}
