// Command demo shows kpmigrate at work on a local cluster, and checks each outcome. Where no cluster can run, it
// shows the same on the in-memory world.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func main() {
	binary := flag.String("kpmigrate", "", "the `program` to run on the real cluster (default: built from this checkout)")
	inMemory := flag.Bool("in-memory", false, "start no cluster, even if one could run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx, *binary, *inMemory)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context, binary string, inMemory bool) error {
	dir, err := os.MkdirTemp("", "kpmigrate-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	reason := "-in-memory asks for that"
	if !inMemory {
		unsupported := cluster.Supported()
		if unsupported == nil {
			return onCluster(ctx, dir, binary)
		}
		reason = unsupported.Error()
	}
	leftOut := fmt.Sprintf("This is a simulated cluster: %s.\nLeft out: real SSH, kubeadm, kubelets, kube-proxy, netfilter and traffic.\n"+
		"On Debian (linux/amd64), `sudo make demo` has them all.\n", reason)
	fmt.Print(leftOut)
	s, err := newSimulated(dir, os.Stdout, os.Stderr)
	if err == nil {
		err = tell(ctx, s, os.Stdout)
	}
	if err == nil {
		fmt.Print("\n", leftOut)
	}
	return err
}
