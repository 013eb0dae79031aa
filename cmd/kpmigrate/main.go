// Command kpmigrate moves kube-proxy between DaemonSet, static pod and none, over SSH and the Kubernetes API.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/kpmigrate/kpmigrate/internal/cli"
)

func main() {
	// A closed terminal or pipe must not end the process in the middle of a handover.
	signal.Ignore(syscall.SIGPIPE)
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// The first signal asks for a safe stop. The second finds the default handler, and ends the process at once.
	context.AfterFunc(ctx, restore)
	os.Exit(cli.Main(ctx, cli.System{Args: os.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}))
}
