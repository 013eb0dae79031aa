package pods

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// playPod is process 1 of new namespaces, and so stands for a host. Its pod has a cgroup namespace of its own, as under
// Docker. The runtime kills what is in the pod's cgroup and keeps the exec's input open, as containerd 2 does.
const playPod = `
set -e
await() { for _ in $(seq 200); do eval "$1" && return; sleep 0.05; done; echo "never: $1"; exit 1; }
mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3
mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/unified; mount -t cgroup2 none /sys/fs/cgroup/unified
pod=/sys/fs/cgroup/unified/kpmigrate-test-$2
mkdir "$pod"
trap 'echo 1 >"$pod/cgroup.kill"; await "rmdir $pod 2>/dev/null"' EXIT
mkfifo /dev/input; exec 4<>/dev/input
sh -c 'echo $$ >"$1/cgroup.procs"; exec unshare --cgroup sh -c "$2" - /bin/sh' - "$pod" "$1" <&4 2>/dev/null &
shell=$!
echo 'cat /proc/self/cgroup >/dev/seen; : >/dev/answered' >&4
await '[ -e /dev/answered ]'
[ "$(cat /dev/seen)" = "$(cat /proc/1/cgroup)" ] && echo left the pod
echo 1 >"$pod/cgroup.kill"
await '! grep -qs "^State:.[^Z]" /proc/$shell/status'
echo ended with it
`

func TestTheShellLeavesThePodAndStillEndsWithIt(t *testing.T) {
	if os.Geteuid() != 0 && os.Getenv("CI") == "" {
		t.Skip("NOT RUN: namespaces and cgroups need root")
	}
	host := exec.CommandContext(t.Context(), "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc", "--cgroup",
		"sh", "-c", playPod, "-", remote.Compact(enterScript), newID())
	output, err := host.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "left the pod\nended with it", strings.TrimSpace(string(output)))
}
