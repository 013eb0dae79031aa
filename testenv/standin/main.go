// Standin imitates the agents of Cilium and Calico on the test cluster, by the name that it is started under. It has
// their habits, which are what a migration must get right, and serves Services with nftables in place of eBPF.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const (
	healthPort = ":10256"
	every      = 500 * time.Millisecond
)

// agent is what both have: a client, and the node's Service rules.
type agent struct {
	*kubernetes.Clientset
	written string
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	config.Timeout, config.QPS = 3*time.Second, -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	switch a := (&agent{Clientset: client}); {
	case filepath.Base(os.Args[0]) == "calico-node":
		return a.felix(ctx)
	case os.Args[len(os.Args)-1] == "build-config":
		return a.buildCiliumConfig(ctx)
	default:
		return a.cilium(ctx)
	}
}

func read[T any](ctx context.Context, a *agent, path string) (value T, err error) {
	data, err := a.RESTClient().Get().AbsPath(path).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

// program writes rules for every Service, or for none. They outlast the process, as BPF programs do.
func (a *agent) program(ctx context.Context, serves bool) error {
	rules := cluster.ServiceRules("", nil, nil)
	if serves {
		services, servicesErr := a.CoreV1().Services("").List(ctx, metav1.ListOptions{})
		endpoints, endpointsErr := a.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
		if err := errors.Join(servicesErr, endpointsErr); err != nil {
			return err
		}
		rules = cluster.ServiceRules(os.Getenv("NODEIP"), services.Items, endpoints.Items)
	}
	if rules == a.written {
		return nil
	}
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = strings.NewReader(rules)
	if output, err := nft.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, output)
	}
	a.written = rules
	return nil
}

// answer serves every path of an address in the background.
func answer(address string, page http.HandlerFunc) error {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		go func() { log.Fatal(http.Serve(listener, page)) }()
	}
	return err
}

func healthy(http.ResponseWriter, *http.Request) {}
