package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
	"github.com/kpmigrate/kpmigrate/internal/reach/wait"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

// lab is a real cluster as a stage.
type lab struct {
	*cluster.Cluster
	binary, home string
	probe        *cluster.Probe
	replacement  *cluster.Replacement
}

func onCluster(ctx context.Context, dir, binary string) (err error) {
	if binary == "" {
		binary = filepath.Join(dir, "kpmigrate")
		fmt.Println("building kpmigrate")
		if output, err := exec.CommandContext(ctx, "go", "build", "-o", binary, "github.com/kpmigrate/kpmigrate/cmd/kpmigrate").CombinedOutput(); err != nil {
			return fmt.Errorf("build kpmigrate (or name one with -kpmigrate): %w\n%s", err, output)
		}
	}
	l := &lab{home: dir}
	l.binary, err = filepath.Abs(binary)
	if err != nil {
		return err
	}
	if _, err := cluster.Attach(); err == nil {
		return errors.New("a test cluster is up already, and a machine runs one at a time: end it with `testenv down`")
	}
	l.Cluster, err = cluster.Start(ctx, cluster.Options{Log: os.Stderr})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	if err := os.Symlink(l.Inventory(), filepath.Join(dir, "hosts.yaml")); err != nil {
		return err
	}
	l.probe, err = l.StartProbe(ctx)
	if err != nil {
		return err
	}
	return tell(ctx, l, os.Stdout)
}

func (l *lab) close() (err error) {
	if l.probe != nil {
		l.probe.Stop()
	}
	if l.replacement != nil {
		err = l.replacement.Stop()
	}
	return errors.Join(err, l.Close())
}

// kpmigrate has an empty home and no kubeconfig, so it reaches the API through SSH.
func (l *lab) kpmigrate(ctx context.Context, args []string) (int, error) {
	command := l.Command(ctx, "env", append([]string{"-u", "KUBECONFIG", "HOME=" + l.home, l.binary, "-i", "hosts.yaml"}, args...)...)
	command.Dir, command.Stdout, command.Stderr = l.home, os.Stdout, os.Stderr
	err := command.Run()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		return exit.ExitCode(), nil
	}
	return 0, err
}

// running goes by the mount of a service account's token, which a static pod cannot have.
func (l *lab) running(ctx context.Context) (string, error) {
	const form = `if grep -q kubernetes.io/serviceaccount "/proc/$1/mountinfo"; then echo daemonset; else echo static; fi`
	var nodes []string
	for _, node := range l.Nodes() {
		processes, err := l.Proxies(ctx, node)
		if err != nil {
			return "", err
		}
		var forms []string
		for _, process := range processes {
			output, err := l.Run(ctx, node, form, fmt.Sprint(process.PID))
			if err != nil {
				return "", err
			}
			forms = append(forms, strings.TrimSpace(output))
		}
		nodes = append(nodes, node+"="+strings.Join(forms, "+"))
	}
	return strings.Join(nodes, " "), nil
}

func (l *lab) fingerprint(ctx context.Context) (string, error) {
	// A DaemonSet's status and resource version may still be settling, but its generation is ours alone.
	text, err := l.Kubectl(ctx, "", "-n", "kube-system", "get", "daemonsets,configmaps,secrets,nodes", "--no-headers",
		"-o", "custom-columns=NAME:.metadata.name,UID:.metadata.uid,GENERATION:.metadata.generation,LABELS:.metadata.labels")
	if err != nil {
		return "", err
	}
	record, err := l.Kubectl(ctx, "", "-n", "kube-system", "get", "configmap/kpmigrate", "lease/kpmigrate", "--ignore-not-found", "-o", "yaml")
	text += record
	for _, node := range l.Nodes() {
		processes, processErr := l.Proxies(ctx, node)
		files, filesErr := l.Files(node)
		files = slices.DeleteFunc(files, func(file cluster.File) bool { return file.Mode.IsDir() })
		text, err = text+fmt.Sprintln(node, processes, files), errors.Join(err, processErr, filesErr)
	}
	return text, err
}

func (l *lab) stallKubelet(ctx context.Context, stalled bool) error {
	if stalled {
		return l.FreezeKubelet(ctx, failingNode)
	}
	return l.ThawKubelet(ctx, failingNode)
}

func (l *lab) addShop(ctx context.Context) error {
	if _, err := l.Kubectl(ctx, shopService, "create", "-f", "-"); err != nil {
		return err
	}
	if _, err := l.Kubectl(ctx, "", "patch", "service/shop", "--subresource=status", "-p", shopStatus); err != nil {
		return err
	}
	return wait.Until(ctx, time.Minute, time.Second/2, func(ctx context.Context) error {
		for _, node := range l.Nodes() {
			if _, err := l.Run(ctx, node, "curl -fsSm1 192.0.2.7"); err != nil {
				return wait.Pending(err)
			}
		}
		return nil
	})
}

func (l *lab) startReplacement(ctx context.Context) (flags string, err error) {
	fmt.Println("The replacement is a stand-in for Cilium and its like, which carries traffic with nftables.")
	l.replacement, err = l.StartReplacement(ctx)
	if err != nil {
		return "", err
	}
	return " --replacement=other", l.replacement.Omit(ctx, cluster.LoadBalancerIPs)
}

func (l *lab) mendReplacement(ctx context.Context) error {
	err := l.replacement.Omit(ctx, cluster.Nothing)
	if err == nil {
		l.probe, err = l.StartProbe(ctx)
	}
	return err
}

func (l *lab) reinstallAddon(ctx context.Context) error {
	fmt.Println("\ncp1$ kubeadm init phase addon kube-proxy")
	if err := l.InstallAddon(ctx); err != nil {
		return err
	}
	uid, err := l.Kubectl(ctx, "", "-n", "kube-system", "get", "daemonset/kube-proxy", "-o", "jsonpath={.metadata.uid}")
	if err != nil {
		return err
	}
	return wait.Until(ctx, time.Minute, time.Second, func(ctx context.Context) error {
		events, err := l.Kubectl(ctx, "", "-n", "kube-system", "get", "events", "-o", "jsonpath={.items[*].message}",
			"--field-selector", "involvedObject.uid="+strings.TrimSpace(uid))
		if err == nil && !strings.Contains(events, layout.PolicyMessage) {
			return wait.Pendingf("the API has refused no pod of the DaemonSet")
		}
		if err == nil {
			fmt.Println("The DaemonSet is back, and the API refuses its pods:", layout.PolicyMessage)
		}
		return err
	})
}

func (l *lab) checkTraffic(context.Context) (string, error) {
	report := l.probe.Stop()
	for node, seen := range report {
		if seen.Failures() > 0 || seen.Requests() == 0 {
			return "", fmt.Errorf("requests to a Service failed on %s: %s\n%s", node, seen.FirstFailure, report)
		}
	}
	return "checked: no request to a Service failed meanwhile\n" + report.String(), nil
}
