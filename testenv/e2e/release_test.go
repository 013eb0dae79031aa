//go:build e2e

package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// firstRelease is the commit whose stored formats are version 1.
const firstRelease = "000de1b"

var keepFixtures = flag.String("keep-fixtures", "", "copy what the released binary stores to this directory")

// releasedBinary is $KPMIGRATE_RELEASED, or else is built from the repository's history.
func (l *lab) releasedBinary() string {
	l.t.Helper()
	if binary := os.Getenv("KPMIGRATE_RELEASED"); binary != "" {
		return binary
	}
	dir := l.t.TempDir()
	build := exec.Command("sh", "-ec", `git -C ../.. archive "$1" | tar -xC "$2"; cd "$2"; go build -buildvcs=false ./cmd/kpmigrate`, "sh", firstRelease, dir)
	out, err := build.CombinedOutput()
	require.NoError(l.t, err, "%s\nfetch the whole history, or set KPMIGRATE_RELEASED to that release's binary", out)
	return filepath.Join(dir, "kpmigrate")
}

func TestARunOfTheReleaseIsRolledBack(t *testing.T) {
	l := sharedLab(t)
	start, saved := l.contents(), filepath.Join(t.TempDir(), "plan.json")
	mixed := l.hostVars("w1: {kube_proxy_state: static}, w2: {kube_proxy_config: {iptables: {syncPeriod: 41s}}}")
	func() {
		defer func(current string) { suite.binary = current }(suite.binary)
		suite.binary = l.releasedBinary()
		hosts, err := os.ReadFile(l.Inventory())
		l.must(err)
		l.command("plan", "-i", l.file("hosts.yaml", string(hosts)), "--to", static, "--cordon", "--limit", "w1", "--serial", "1,20%",
			"--allow", "version-skew", "--out", saved).start().wait().exits(0)
		l.succeeds("run", mixed)
	}()
	if *keepFixtures != "" {
		l.keep(saved)
	}
	l.runs(forms{"cp1": daemonSet, "w1": static, "w2": daemonSet})
	l.fails("run", saved).says("kpmigrate plan", "--to static --serial 1,20% --cordon --allow version-skew --limit w1")
	l.succeeds("history").says("succeeded")
	l.seamless(func() { l.rollsBackTo(start) })
}

// keep leaves out the node's key.
func (l *lab) keep(saved string) {
	files := map[string]string{
		"record.json": l.kubectl("-n", system, "get", "configmap/kpmigrate", "-o", `jsonpath={.data.record\.json}`),
		"journal.json": l.sh("w1", `printf %s "$1" | base64 -d | gunzip`,
			l.kubectl("-n", system, "get", "secrets", "-l", "kpmigrate.io/run", "-o", `jsonpath={.items[0].data.journal\.json\.gz}`)),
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
