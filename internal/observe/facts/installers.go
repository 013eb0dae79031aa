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
	for _, i := range installer.All() {
		manages, annotations, err := w.recognise(ctx, source, i)
		if err != nil {
			return err
		}
		if !manages {
			continue
		}
		// Cluster API rewrites kubeadm's configuration without kubeadm's switch, so there only its own switch counts.
		overruled := w.HasInstaller(func(other installer.Installer) bool { return other.Wipes == i.Name })
		if overruled {
			i.Threat = nil
		}
		w.Installers = append(w.Installers, i)
		if i.Places == nil {
			continue
		}
		if err := w.readSwitch(ctx, source, i.SwitchName, i.Places(annotations)); err != nil {
			return err
		}
		// A switch that would not last is not set. One that an earlier run set stays within reach of its rollback.
		if overruled && w.Switches[i.SwitchName] != w.SwitchPlace[i.SwitchName].On {
			delete(w.Switches, i.SwitchName)
			delete(w.SwitchPlace, i.SwitchName)
		}
	}
	return nil
}

// recognise looks for an installer's marks on the Nodes, among the objects, and in the inventory. annotations are those
// of a Node that has its mark.
func (w *World) recognise(ctx context.Context, source Source, i installer.Installer) (manages bool, annotations map[string]string, err error) {
	for _, n := range w.Nodes {
		if i.Managed(n.Object.Labels, n.Object.Annotations, n.system()) {
			return true, n.Object.Annotations, nil
		}
	}
	if i.Keeps.Name != "" {
		object, err := source.API.Fetch(ctx, i.Keeps)
		return object != nil, nil, err
	}
	byKubespray := slices.ContainsFunc(source.Hosts, func(h inventory.Host) bool { return h.Kubespray && !h.KubespraySkipsProxy })
	return byKubespray && i.Managed(map[string]string{"inventory": "kubespray"}), nil, nil
}

func (n *Node) system() map[string]string {
	name, _, _ := strings.Cut(n.Object.Status.NodeInfo.OSImage, " ")
	return map[string]string{"system": name}
}

// readSwitch takes the first of the places that can hold the setting.
func (w *World) readSwitch(ctx context.Context, source Source, name layout.SwitchName, places []installer.Switch) error {
	api := &source.API
	elsewhere := places[0].Management
	if elsewhere {
		api = source.Management
	}
	if api == nil {
		return nil // there is no --management-kubeconfig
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
