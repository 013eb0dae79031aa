package hostscript

import (
	"context"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// AgentQuestion says how to find a network plugin's agent on a host, and what to ask it.
type AgentQuestion struct {
	Programs, Argument string // extended regular expressions for its name, and for one whole argument
	Host, Port, Page   string // its own health endpoint
	Directory          string // in its container, with a file for each setting
	Keys               []string
}

// Agent is what a network plugin's process says of itself.
type Agent struct {
	Started  time.Time // by our clock; zero when it does not run
	Server   string    // its KUBERNETES_SERVICE_HOST
	Settings map[string]string
	CutOff   bool // its programs have cut the host off, and the Lifeline has detached them

	Asked      bool // the host has an HTTP client, so the rest is known
	Ready      bool
	Response   string
	HealthPort bool // something answers on kube-proxy's health port
}

// AskAgent takes one round trip.
func AskAgent(ctx context.Context, host remote.Runner, q AgentQuestion) (*Agent, error) {
	r, err := scripting.Call(ctx, host, script("agent", scripting.Vars{
		"programs":  q.Programs,
		"argument":  q.Argument,
		"url":       "http://" + net.JoinHostPort(q.Host, q.Port) + q.Page,
		"directory": q.Directory,
		"keys":      strings.Join(q.Keys, " "),
	}))
	if err != nil {
		return nil, err
	}
	if err := r.Whole(); err != nil {
		return nil, err
	}
	response, err := scripting.Decode(r.Last("response"))
	if err != nil {
		return nil, err
	}
	a := &Agent{
		Server:     r.Last("server"),
		Settings:   map[string]string{},
		CutOff:     r.Has("cut-off"),
		Asked:      r.Has("response"),
		Ready:      strings.HasPrefix(scripting.Parse(response).Last("http-status"), "2"),
		Response:   string(response),
		HealthPort: r.Has("health-port"),
	}
	if ticks, err := strconv.Atoi(r.Last("age")); err == nil {
		a.Started = time.Now().Add(-time.Duration(ticks) * 10 * time.Millisecond)
	}
	for _, line := range r["setting"] {
		key, text, _ := strings.Cut(line, " ")
		value, err := scripting.Decode(text)
		if err != nil {
			return nil, err
		}
		a.Settings[key] = strings.TrimSpace(string(value))
	}
	return a, nil
}
