package report

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/finding"
	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

func metricsOf(t *testing.T, names ...string) string {
	status := Status{Findings: finding.Warnf("code", "", "text")}
	for _, name := range names {
		status.Nodes = append(status.Nodes, NodeStatus{Node: name, Host: name, Healthy: new(true), Leftovers: new(0), Ways: &ways.Tally{}})
	}
	var out strings.Builder
	require.NoError(t, Prometheus(&out, status, time.Unix(0, 0)))
	return out.String()
}

func TestNamesStayTextInMetrics(t *testing.T) {
	names := append(awkwardNames(), "two\nlines", `"} 1`)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(metricsOf(t, names...)))
	require.NoError(t, err)
	var got []string
	for _, series := range families["kpmigrate_node_healthy"].GetMetric() {
		got = append(got, series.GetLabel()[0].GetValue())
	}
	assert.ElementsMatch(t, names, got)
}

func promtool(t *testing.T, stdin string, args ...string) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") == "" {
		t.Skip("NOT RUN: this machine has no promtool: install prometheus")
	}
	command := exec.CommandContext(t.Context(), "promtool", args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestPromtoolAcceptsTheMetrics(t *testing.T) {
	promtool(t, metricsOf(t, awkwardNames()...), "check", "metrics")
}

func TestEachSampleRuleFires(t *testing.T) {
	rules, err := os.ReadFile("../../examples/alerts.yml")
	require.NoError(t, err)
	tests, err := os.ReadFile("../../examples/alerts_test.yml")
	require.NoError(t, err)
	for _, metric := range regexp.MustCompile(`kpmigrate_\w+`).FindAllString(string(rules), -1) {
		assert.Contains(t, metricsOf(t, "w1"), "# TYPE "+metric+" ")
	}
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(string(rules), -1) {
		assert.Regexp(t, "alertname: "+alert[1]+`\n +exp_alerts:`, string(tests))
	}
	promtool(t, "", "test", "rules", "../../examples/alerts_test.yml")
}
