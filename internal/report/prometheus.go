package report

import (
	"io"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/kpmigrate/kpmigrate/internal/base/display"
	"github.com/kpmigrate/kpmigrate/internal/base/lists"
)

// gauges makes the metrics of one document.
type gauges struct{ *prometheus.Registry }

// gauge returns a function that adds to one series of a new metric.
func (g gauges) gauge(name, help string, labels ...string) func(value float64, labelValues ...string) {
	vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "kpmigrate", Name: name, Help: help}, labels)
	g.MustRegister(vector)
	return func(value float64, labelValues ...string) {
		printable := lists.Map(labelValues, func(text string) string { return display.Safe(strings.ToValidUTF8(text, "?")) })
		vector.WithLabelValues(printable...).Add(value)
	}
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// Prometheus writes a status in Prometheus's text format, as node_exporter's textfile collector and the Pushgateway
// read it. examples/alerts.yml has rules for these metrics.
func Prometheus(out io.Writer, status Status, now time.Time) error {
	g := gauges{prometheus.NewRegistry()}
	g.addNodes(status.Nodes)
	g.gauge("drift", "1 if a run would change something, on a node or in the cluster.")(oneIf(status.Drift))
	g.gauge("status_timestamp_seconds", "When the cluster was read.")(float64(now.Unix()))
	findings := g.gauge("findings", "What status has to say, by its code.", "code", "level")
	for _, f := range status.Findings {
		findings(1, string(f.Code), string(f.Level))
	}

	families, err := g.Gather()
	if err != nil {
		return err
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(out, family); err != nil {
			return err
		}
	}
	return nil
}

// addNodes leaves out what is not known of a node, so that no rule can take it for good or for bad.
func (g gauges) addNodes(nodes []NodeStatus) {
	info := g.gauge("node_info", "What runs on the node. Always 1.", "node", "host", "state", "mode", "version")
	read := g.gauge("node_read", "0 if the node could not be read.", "node")
	healthy := g.gauge("node_healthy", "1 if the node's proxy, or its replacement, works.", "node")
	drift := g.gauge("node_drift", "1 if the node works, but differs from what is wanted.", "node")
	leftovers := g.gauge("node_leftovers", "Kernel objects of a proxy or mode that has gone.", "node")
	ways := g.gauge("node_ways", "The ways into Services that were tried from the node, by their result.", "node", "result")
	for _, n := range nodes {
		info(1, n.Node, n.Host, string(n.State), n.Mode, n.Version)
		if n.LeftAlone {
			continue
		}
		read(oneIf(n.Healthy != nil), n.Node)
		if n.Healthy != nil {
			healthy(oneIf(*n.Healthy), n.Node)
			drift(oneIf(n.Drift), n.Node)
		}
		if n.Leftovers != nil {
			leftovers(float64(*n.Leftovers), n.Node)
		}
		if n.Ways != nil {
			ways(float64(n.Ways.Open), n.Node, "open")
			ways(float64(n.Ways.Dead), n.Node, "dead")
		}
	}
}
