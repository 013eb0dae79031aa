package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"os"
	"path/filepath"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const ciliumConfigDir = "/tmp/cilium/config-map"

// buildCiliumConfig is the init container: cilium-config, then each CiliumNodeConfig that selects the node, by name.
func (a *agent) buildCiliumConfig(ctx context.Context) error {
	config, configErr := a.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "cilium-config", metav1.GetOptions{})
	node, nodeErr := a.CoreV1().Nodes().Get(ctx, os.Getenv("NODENAME"), metav1.GetOptions{})
	overrides, err := read[struct {
		Items []struct {
			Spec struct {
				Defaults     map[string]string
				NodeSelector *metav1.LabelSelector
			}
		}
	}](ctx, a, "/apis/cilium.io/v2/namespaces/kube-system/ciliumnodeconfigs")
	if err := errors.Join(configErr, nodeErr, err, os.MkdirAll(ciliumConfigDir, 0o755)); err != nil {
		return err
	}
	for _, override := range overrides.Items { // the API lists them by name
		selector, err := metav1.LabelSelectorAsSelector(override.Spec.NodeSelector)
		if err != nil {
			return err
		}
		if selector.Matches(labels.Set(node.Labels)) {
			maps.Copy(config.Data, override.Spec.Defaults)
		}
	}
	for key, value := range config.Data {
		if err := os.WriteFile(filepath.Join(ciliumConfigDir, key), []byte(value), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// cilium reads its settings once, and tries kube-proxy's health port once.
func (a *agent) cilium(ctx context.Context) error {
	option := func(key string) string {
		value, _ := os.ReadFile(filepath.Join(ciliumConfigDir, key)) // a missing file is the default
		return string(value)
	}
	serves := option("kube-proxy-replacement") == "true"
	if address := option("kube-proxy-replacement-healthz-bind-address"); serves && address != "" {
		if err := answer(address, healthy); err != nil {
			log.Print(err)
		}
	}
	if err := errors.Join(a.program(ctx, serves), answer("127.0.0.1:9879", healthy)); err != nil {
		return err
	}
	if serves && option("enable-health-check-nodeport") != "false" {
		go a.answerHealthChecks(ctx)
	}
	for range time.Tick(every) {
		if err := a.program(ctx, serves); err != nil {
			log.Print(err)
		}
	}
	return nil
}
