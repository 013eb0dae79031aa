//go:build e2e

package packaging

import (
	"debug/elf"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/report"
	"github.com/kpmigrate/kpmigrate/testenv/cluster"
)

const (
	module = "github.com/kpmigrate/kpmigrate"
	tag    = "v0.9.1-rc.1"
)

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	command.Stderr = &stderr
	stdout, err := command.Output()
	require.NoError(t, err, "%s\n%s%s", command, stdout, &stderr)
	return strings.TrimSpace(string(stdout))
}

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir, command.Env = dir, append(os.Environ(), env...)
	return output(t, command)
}

// release makes a repository of the work tree as it is, with a tag that the version must then show.
func release(t *testing.T) (repository string) {
	repository = t.TempDir()
	shell(t, "..", `git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -cf - | tar -xf - -C "$TO"
		cd "$TO"
		git init -q && git add . && git -c user.name=test -c user.email=test@example.test commit -qm release && git tag `+tag,
		"TO="+repository, "GIT_CONFIG_GLOBAL="+os.DevNull)
	return repository
}

func fromDeb(t *testing.T, repository string) (bin string) {
	dist, root := t.TempDir(), t.TempDir()
	env := []string{"DIST=" + dist, "PLATFORMS=linux/" + runtime.GOARCH, "GOFLAGS=-buildvcs=false"}
	shell(t, repository, `packaging/dist.sh "$DIST"`, env...)
	require.FileExists(t, filepath.Join(dist, shell(t, dist, "ls kpmigrate-0.9.1~rc.1-1.*.rpm")))
	require.Equal(t, 3, strings.Count(shell(t, dist, "sha256sum --check SHA256SUMS"), ": OK"))
	require.Equal(t, "0.9.1~rc.1", shell(t, dist, "dpkg-deb --field *.deb Version"))
	shell(t, root, `dpkg-deb --extract "$DIST"/*.deb .`, env...)

	bin = filepath.Join(root, "usr/bin")
	binary, err := elf.Open(filepath.Join(bin, "kpmigrate"))
	require.NoError(t, err)
	defer binary.Close()
	require.Nil(t, binary.Section(".interp"), "the binary is not static")
	path := "PATH=" + bin + ":" + os.Getenv("PATH")
	require.Contains(t, shell(t, root, "kubectl-kpmigrate --help", path), "kubectl kpmigrate run")
	require.Contains(t, shell(t, root, "kubectl_complete-kpmigrate run --to st", path), "static\n")
	require.Contains(t, shell(t, root, "zcat usr/share/man/man1/kpmigrate-run.1.gz"), "--restore-proxy")
	require.Contains(t, shell(t, root, `bash -c '. usr/share/bash-completion/completions/kpmigrate && complete -p kpmigrate'`), "__start_kpmigrate")
	require.FileExists(t, filepath.Join(root, "usr/share/zsh/vendor-completions/_kpmigrate"))
	require.FileExists(t, filepath.Join(root, "usr/share/fish/vendor_completions.d/kpmigrate.fish"))
	return bin
}

// fromGit has git fetch the module from the local repository. A module cache of its own keeps the made-up tag out of
// the machine's, which serves the dependencies.
func fromGit(t *testing.T, repository string) (bin string) {
	bin = t.TempDir()
	cache := shell(t, "..", "go mod download && go env GOMODCACHE")
	shell(t, bin, "go install -trimpath "+module+"/cmd/kpmigrate@"+tag,
		"GOBIN="+bin, "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false -modcacherw", "GOMODCACHE="+t.TempDir(),
		"PATH="+shell(t, "..", "go env GOROOT")+"/bin:"+os.Getenv("PATH"), "GOTOOLCHAIN=local",
		"GOPROXY=file://"+cache+"/cache/download", "GOSUMDB=off", "GONOPROXY="+module,
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	return bin
}

// `-run Installed/install` needs no cluster.
func TestInstalled(t *testing.T) {
	if _, err := exec.LookPath("dpkg-deb"); err != nil && os.Getenv("CI") == "" {
		t.Skip("this machine has no dpkg-deb")
	}
	repository := release(t)
	deb, git := fromDeb(t, repository), fromGit(t, repository)

	t.Run("install", func(t *testing.T) {
		for _, program := range []string{deb + "/kpmigrate", deb + "/kubectl-kpmigrate", git + "/kpmigrate"} {
			var version report.Version
			require.NoError(t, json.Unmarshal([]byte(output(t, exec.Command(program, "version", "-o", "json"))), &version))
			require.Equal(t, tag, version.Version, program)
		}
	})
	t.Run("migrate", func(t *testing.T) { migrate(t, deb, git) })
}

func migrate(t *testing.T, deb, git string) {
	cluster.Require(t)
	ctx, home := t.Context(), t.TempDir()
	lab, err := cluster.Attach()
	if errors.Is(err, cluster.ErrNotRunning) {
		lab, err = cluster.Start(ctx, cluster.Options{Log: t.Output()})
	}
	require.NoError(t, err)
	defer lab.Close()

	// With no kubeconfig in that home, the tool finds the API through SSH.
	kpmigrate := func(program []string, args ...string) []byte {
		env := []string{"-u", "KUBECONFIG", "HOME=" + home, "PATH=" + deb + ":" + os.Getenv("PATH")}
		command := lab.Command(ctx, "env", append(append(append(env, program...), args...), "-i", lab.Inventory(), "-o", "json")...)
		command.Dir = home
		return []byte(output(t, command))
	}
	for _, move := range []struct {
		program []string
		to      string
	}{
		{[]string{lab.KubectlPath(), "kpmigrate"}, "static"},
		{[]string{git + "/kpmigrate"}, "daemonset"},
	} {
		var run report.Run
		require.NoError(t, json.Unmarshal(kpmigrate(move.program, "run", "--to", move.to), &run))
		require.Positive(t, run.Changed)
		require.NoError(t, lab.AwaitProxies(ctx))
		require.NoError(t, lab.AwaitServices(ctx))
		for _, node := range lab.Nodes() {
			manifests, err := lab.Run(ctx, node, "ls /etc/kubernetes/manifests")
			require.NoError(t, err)
			require.Equal(t, move.to == "static", strings.Contains(manifests, "kube-proxy"), "%s has %s", node, manifests)
		}
	}
}
