// Command testenv starts, enters and removes the local test cluster.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		os.Exit(1)
	}
}

func root() *cobra.Command {
	root := &cobra.Command{
		Use:   "testenv",
		Short: "A real kubeadm cluster in namespaces on this machine",
		Example: `  testenv up
  testenv up --family dual --host w1=debian11,w2=flatcar
  testenv shell -- kubectl get nodes
  testenv shell w1 -- iptables-save
  testenv down`,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(up(), shell(), install(), &cobra.Command{
		Use:   "down",
		Short: "Remove the cluster, or what is left of one",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cluster.Down(cmd.Context()) },
	}, &cobra.Command{
		Use:   "check",
		Short: "Say why no cluster can run on this machine, if that is so",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return cluster.Supported() },
	})
	return root
}

func up() *cobra.Command {
	opts := cluster.Options{Keep: true, Hosts: map[string]cluster.Host{}}
	var hosts map[string]string
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster and leave it running",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := cluster.Attach(); err == nil {
				return errors.New("a cluster is up already: use it, or end it with `testenv down`")
			}
			if opts.Workers < 0 || opts.ControlPlanes < 1 {
				return errors.New("--workers must be 0 or more, and --control-planes 1 or more")
			}
			opts.Workers = cmp.Or(opts.Workers, -1)
			opts.Log = cmd.ErrOrStderr()
			for node, kind := range hosts {
				opts.Hosts[node] = cluster.Host(kind)
			}
			cluster, err := cluster.Start(cmd.Context(), opts)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "inventory:  %s\nkubeconfig: %s\ntry:        testenv shell -- kubectl get nodes\n",
				cluster.Inventory(), cluster.Kubeconfig())
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Version, "version", cluster.DefaultVersion, "Kubernetes version")
	flags.StringVar((*string)(&opts.Mode), "mode", string(cluster.IPTables), "kube-proxy mode: iptables, nftables or ipvs")
	flags.StringVar((*string)(&opts.Backend), "iptables", string(cluster.NFT), "iptables back end: nft or legacy")
	flags.StringVar((*string)(&opts.Family), "family", string(cluster.IPv4), "IP versions: ipv4, dual or ipv6")
	flags.StringToStringVar(&hosts, "host", nil, fmt.Sprintf("`NODE=KIND` makes a node one of %s, and not a copy of this machine", cluster.Matrix()))
	flags.IntVar(&opts.ControlPlanes, "control-planes", 1, "number of control-plane nodes")
	flags.IntVar(&opts.Workers, "workers", 2, "number of workers")
	return cmd
}

func install() *cobra.Command {
	var withHosts bool
	cmd := &cobra.Command{
		Use:   "install [VERSION...]",
		Short: "Install packages and fill the cache, without starting a cluster",
		RunE: func(cmd *cobra.Command, versions []string) error {
			if len(versions) == 0 {
				versions = []string{cluster.DefaultVersion}
			}
			for _, version := range versions {
				if err := cluster.Install(cmd.Context(), cmd.ErrOrStderr(), version); err != nil {
					return err
				}
			}
			if !withHosts {
				return nil
			}
			for _, host := range cluster.Matrix() {
				root, err := cluster.HostRoot(cmd.Context(), cmd.ErrOrStderr(), host)
				if err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), root)
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&withHosts, "hosts", false, "also build every kind of host, and print where their root file systems are")
	return cmd
}

func shell() *cobra.Command {
	var bare bool
	cmd := &cobra.Command{
		Use:   "shell [NODE] [-- COMMAND...]",
		Short: "Run a shell or a command on a node, or on the operator's side of the lab network",
		Long: "Run a shell or a command on a node. Without NODE it runs on the operator's side of the lab network,\n" +
			"with this machine's files, kubectl on PATH, and KUBECONFIG and ANSIBLE_INVENTORY set.",
		RunE: func(cmd *cobra.Command, args []string) error {
			nodes, argv := args, []string(nil)
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				nodes, argv = args[:dash], args[dash:]
			}
			if len(nodes) > 1 {
				return errors.New("put -- before the command: testenv shell [NODE] -- COMMAND")
			}
			if len(argv) == 0 {
				argv = []string{"bash", "-i"}
				if bare {
					argv[0] = "sh"
				}
			}
			cluster, err := cluster.Attach()
			if err != nil {
				return err
			}
			if len(nodes) == 1 {
				command := cluster.NodeCommand
				if bare {
					command = cluster.HostCommand
				}
				return become(command(cmd.Context(), nodes[0], "env", append([]string{"TERM=" + os.Getenv("TERM")}, argv...)...))
			}
			return become(cluster.Command(cmd.Context(), "env", append([]string{
				"KUBECONFIG=" + cluster.Kubeconfig(),
				"ANSIBLE_INVENTORY=" + cluster.Inventory(),
				"PATH=" + filepath.Dir(cluster.KubectlPath()) + ":" + os.Getenv("PATH"),
			}, argv...)...))
		},
	}
	cmd.Flags().BoolVar(&bare, "bare", false, "have only the programs of the node's kind of host, as kpmigrate does, and not this machine's")
	return cmd
}

// become replaces this process, so that the terminal, signals and exit status are the command's own.
func become(cmd *exec.Cmd) error {
	if cmd.Err != nil {
		return cmd.Err
	}
	return syscall.Exec(cmd.Path, cmd.Args, cmd.Environ())
}
