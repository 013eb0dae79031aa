// Command kpmigrate moves kube-proxy between DaemonSet, static pod and none, over SSH and the Kubernetes API.
package main

import (
	"os"

	"github.com/kpmigrate/kpmigrate/internal/cli"
)

func main() {
	os.Exit(cli.Process(cli.System{Args: os.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}))
}
