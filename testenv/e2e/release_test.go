//go:build e2e

package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The commits of the releases. The first stored version 1 of every format, and the second version 2 of a saved plan.
const (
	firstRelease  = "000de1b"
	secondRelease = "6c8aabd"
)

var keepFixtures = flag.String("keep-fixtures", "", "copy what the released binary stores to this directory")

// asRelease runs commands with a release's binary.
func (l *lab) asRelease(commit string, act func()) {
	defer func(current string) { suite.binary = current }(suite.binary)
	suite.binary = l.releasedBinary(commit)
	act()
}

// releasedBinary is kpmigrate-COMMIT in the directory $KPMIGRATE_RELEASES, or else is built from the repository's history.
func (l *lab) releasedBinary(commit string) string {
	l.t.Helper()
	if dir := os.Getenv("KPMIGRATE_RELEASES"); dir != "" {
		return filepath.Join(dir, "kpmigrate-"+commit)
	}
	dir := l.t.TempDir()
	build := exec.Command("sh", "-ec", `git -C ../.. archive "$1" | tar -xC "$2"; cd "$2"; go build -buildvcs=false ./cmd/kpmigrate`, "sh", commit, dir)
	out, err := build.CombinedOutput()
	require.NoError(l.t, err, "%s\nfetch the whole history, or set KPMIGRATE_RELEASES to a directory with kpmigrate-%s", out, commit)
	return filepath.Join(dir, "kpmigrate")
}

func TestARunOfTheReleaseIsRolledBack(t *testing.T) {
	l := sharedLab(t)
	start, saved := l.contents(), filepath.Join(t.TempDir(), "plan.json")
	mixed := l.hostVars("w1: {kube_proxy_state: static}, w2: {kube_proxy_config: {iptables: {syncPeriod: 41s}}}")
	l.asRelease(firstRelease, func() {
		hosts, err := os.ReadFile(l.Inventory())
		l.must(err)
		l.command("plan", "-i", l.file("hosts.yaml", string(hosts)), "--to", static, "--cordon", "--limit", "w1", "--serial", "1,20%",
			"--allow", "version-skew", "--out", saved).start().wait().exits(0)
		l.succeeds("run", mixed)
	})
	if *keepFixtures != "" {
		l.keep(saved)
	}
	l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
	l.fails("run", saved).says("kpmigrate plan", "--to static --serial 1,20% --cordon --allow version-skew --limit w1")
	l.succeeds("history").says("succeeded")
	l.seamless(func() { l.rollsBackTo(start) })
}

func TestAnInterruptedRunOfTheSecondRelease(t *testing.T) {
	l := sharedLab(t)
	start := l.contents()
	run := []string{"--to", static, "--cordon", "--soak", "1s", "--allow", "version-skew", "-e", `{"kube_proxy_config": {"iptables": {"syncPeriod": "41s"}}}`}
	l.step("is finished", func(l *lab) {
		saved := filepath.Join(l.t.TempDir(), "plan.json")
		l.asRelease(secondRelease, func() {
			l.succeeds("plan", append(run, "--serial", "1", "--out", saved)...)
		})
		l.succeeds("run", saved, "--dry-run")
		l.asRelease(secondRelease, func() {
			l.start("run", run...).until(w1Begins).signal(syscall.SIGINT).wait().exits(1)
		})
		l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
		if *keepFixtures != "" {
			l.keep(saved)
		}
		l.seamless(func() {
			l.succeeds("run").says("which was given `--to static --soak 1s --cordon --allow version-skew -e")
		})
		l.runs(l.all(static))
		assert.Equal(l.t, `"41s"`, string(l.configz("cp1")["SyncPeriod"]))
		assert.Len(l.t, decode[struct{ Runs []struct{} }](l.succeeds("history", "-o", "json")).Runs, 1)
		l.rollsBackTo(start)
	})
	l.step("is rolled back", func(l *lab) {
		l.asRelease(secondRelease, func() {
			l.start("run", run...).until("w2: label the node kpmigrate.io/proxy=off").signal(syscall.SIGKILL).wait().exits(-1)
		})
		l.harmless(func() { l.rollsBackTo(start) })
		l.runs(l.all(daemonSet))
	})
}

// keep leaves out the node's key.
func (l *lab) keep(saved string) {
	// An attempt's evidence is in Secrets with the same label as the journal's.
	journal := decode[struct{ Runs []struct{ Chunks []string } }](l.succeeds("history", "-o", "json")).Runs[0].Chunks[0]
	files := map[string]string{
		"record.json": l.kubectl("-n", system, "get", "configmap/kpmigrate", "-o", `jsonpath={.data.record\.json}`),
		"journal.json": l.sh("w1", `printf %s "$1" | base64 -d | gunzip`,
			l.kubectl("-n", system, "get", "secret", journal, "-o", `jsonpath={.data.journal\.json\.gz}`)),
		"spec.json":     l.sh("w1", "cat /var/lib/kpmigrate/proxy/*/spec.json"),
		"manifest.yaml": l.sh("w1", "cat /etc/kubernetes/manifests/kube-proxy.yaml"),
	}
	plan, err := os.ReadFile(saved)
	l.must(err)
	files["plan.json"] = string(plan)
	for name, text := range files {
		l.must(os.WriteFile(filepath.Join(*keepFixtures, name), []byte(text), 0o644))
	}
}
