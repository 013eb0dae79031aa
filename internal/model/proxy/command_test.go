package proxy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func lineOf(t testing.TB, command ...string) *commandLine {
	t.Helper()
	lines := commandLines(&corev1.Container{Command: command}, nil)
	require.Len(t, lines, 1)
	return lines[0]
}

func podSpec(t *testing.T, text string) *corev1.PodSpec {
	t.Helper()
	var pod corev1.PodSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &pod))
	return &pod
}

func TestRuns(t *testing.T) {
	for container, want := range map[string]bool{
		`command: [kube-proxy]`: true,
		`command: [/go-runner], args: [--also-stdout, /bin/kube-proxy]`:               true,
		`command: [env, A=b, nice, "-n", "5", kube-proxy]`:                            true,
		`command: [bash, -eo, pipefail, -c, "kube-proxy | tee log"]`:                  true,
		`command: [sh, -c, "kube-proxy --cleanup; exec kube-proxy"]`:                  true,
		`command: [kube-proxy, --cleanup=false]`:                                      true,
		`image: "r/kube-proxy-amd64:v1", args: [--v=2]`:                               true,
		`image: r/other, args: [/usr/bin/kube-proxy]`:                                 true,
		`command: [/kubelet]`:                                                         false,
		`command: [kube-proxy, --cleanup]`:                                            false,
		`command: [kube-proxy, --version]`:                                            false,
		`command: [kube-proxy, --write-config-to, f]`:                                 false,
		`command: [sh, -c, "kube-proxy --cleanup && sleep 1d"]`:                       false,
		`command: [sh, -c, "echo kube-proxy; pgrep kube-proxy # kube-proxy"]`:         false,
		`command: [sh, kube-proxy]`:                                                   false,
		`command: [tail, -f, /var/log/kube-proxy]`:                                    false,
		`command: [env, grep, kube-proxy]`:                                            false,
		`name: kube-proxy, image: r/kube-proxy, command: [sleep, 1d]`:                 false,
		`image: r/kube-proxy, args: [sleep, 1d]`:                                      false,
		`image: r/kube-proxy-exporter`:                                                false,
		`image: r/kube-proxy/pause`:                                                   false,
		`image: r/exporter, args: [--target, kube-proxy]`:                             false,
		`image: r/kube-router, args: [--kubeconfig, /var/lib/kube-proxy, --run=true]`: false,
	} {
		assert.Equal(t, want, Runs(podSpec(t, "containers: [{"+container+"}]")), container)
	}
	assert.False(t, Runs(podSpec(t, "initContainers: [{command: [kube-proxy]}]")))
}

func TestWindows(t *testing.T) {
	for _, marker := range []string{
		"os: {name: windows}",
		"nodeSelector: {kubernetes.io/os: windows}",
		"securityContext: {windowsOptions: {hostProcess: true}}",
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [windows]}]}]}}}",
	} {
		pod := podSpec(t, marker+"\ncontainers: [{image: r/kube-proxy}]")
		assert.True(t, RunsOnWindows(pod), marker)
		assert.False(t, Runs(pod), marker)
		assert.False(t, RunsOnWindows(podSpec(t, marker+"\ncontainers: [{image: r/calico}]")), marker)
	}
	assert.False(t, RunsOnWindows(podSpec(t, "containers: [{image: r/kube-proxy}]")))
}

func TestFlagSpellings(t *testing.T) {
	line := lineOf(t, strings.Fields("kube-proxy --masquerade-all --oom-score-adj -9 --cluster_cidr a --v=1 -v4")...)
	for name, want := range map[string]string{"masquerade-all": "true", "oom-score-adj": "-9", "cluster-cidr": "a", "v": "4"} {
		assert.Equal(t, want, line.get(name), name)
	}
}

func TestEditingAScriptKeepsTheRest(t *testing.T) {
	line := lineOf(t, "sh", "-c", "ulimit -n 9 && kube-proxy --master a 2>&1 \\\n  --v='2' >log; echo done")
	line.remove("master")
	line.set("kubeconfig", "it's; here")
	require.Equal(t, `ulimit -n 9 && kube-proxy --v='2' '--kubeconfig=it'\''s; here' 2>&1 >log; echo done`, line.container.Command[2])
	require.Equal(t, "it's; here", lineOf(t, line.container.Command...).get("kubeconfig"))
}

// An edit of a command line that we claim to understand changes one flag and no other.
func FuzzCommandLine(f *testing.F) {
	f.Add("exec kube-proxy --v 2 --master=\"a b\" \\\n --masquerade-all >log 2>&1", true)
	f.Add("if true; then /kube-proxy --cluster-cidr=$CIDR; fi", true)
	f.Add("/go-runner --log-file f kube-proxy -v=2 --kubeconfig k", false)
	f.Fuzz(func(t *testing.T, text string, inShell bool) {
		c := corev1.Container{Command: strings.Fields(text), Env: []corev1.EnvVar{{Name: "CIDR", Value: "10.0.0.0/8"}}}
		if inShell {
			c.Command = []string{"sh", "-c", text}
		}
		d := &draft{pod: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{c}}}}
		before, err := d.commandLine()
		if err != nil {
			return
		}
		before.set("kubeconfig", "/a b")
		after, err := d.commandLine()
		require.NoError(t, err)
		for _, flag := range before.flags {
			require.Equal(t, before.get(flag.name), after.get(flag.name), flag.name)
		}
	})
}
