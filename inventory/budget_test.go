package inventory

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/inventory/ansible"
)

func TestWhatFitsOneHostIsRefusedOnThousands(t *testing.T) {
	const hosts = "w[1:9000]\n"
	large := strings.Repeat("a", 1_000_000)
	for name, tree := range map[string]files{
		"a template":    {"hosts": hosts, "group_vars/all.yml": `ansible_user: "{{ 'a'*1000000 }}{{ inventory_hostname }}"`},
		"a plain value": {"hosts": hosts, "group_vars/all.yml": "kube_proxy_config: {clusterCIDR: " + large + "}"},
		"a patch file":  {"hosts": hosts, "group_vars/all.yml": "kube_proxy_patches: [../big.yml]", "big.yml": "metadata: {name: " + large + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			inv := tree.mustLoad(t, ansible.Options{})
			mustHost(t, inv, "w1")
			var err error
			for i := 2; i <= 300 && err == nil; i++ {
				_, err = inv.Host(fmt.Sprint("w", i))
			}
			require.ErrorContains(t, err, "all hosts together hold more than")
			require.ErrorContains(t, err, "group_vars/all.yml:1")
		})
	}
	t.Run("a constructed variable", func(t *testing.T) {
		tree := files{"inv/1.ini": hosts, "inv/2.yml": "plugin: constructed\ncompose: {big: \"'a'*1000000\"}"}
		_, err := tree.load(t, ansible.Options{Sources: []string{"inv"}})
		require.ErrorContains(t, err, "all hosts together hold more than")
	})
}

func silentPipe(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	return path
}

func TestAVariableCannotNameAPipe(t *testing.T) {
	pipe := silentPipe(t)
	for _, variable := range []string{`ansible_user: "{{ lookup('file', '%s') }}"`, `kube_proxy_patches: [%s]`} {
		inv := files{"hosts": "w1\n", "group_vars/all.yml": fmt.Sprintf(variable, pipe)}.mustLoad(t, ansible.Options{})
		_, err := inv.Host("w1")
		require.ErrorContains(t, err, pipe+": not a regular file")
	}
}

// A pipe is in order where the operator names it, as in -i <(command).
func TestWaitingForAPipeHearsASignal(t *testing.T) {
	pipe := silentPipe(t)
	for _, options := range []ansible.Options{
		{Sources: []string{pipe}},
		{Sources: []string{"w1,"}, ExtraVars: []string{"@" + pipe}},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		options.Getenv = environment(nil)
		_, err := Load(ctx, options)
		require.ErrorIs(t, err, context.Canceled)
	}
}
