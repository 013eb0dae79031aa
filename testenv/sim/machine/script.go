package machine

import (
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Script is a parsed request to a host.
type Script struct {
	// Operation is the name in the header, or "claim" for a bare fence, or "command" for anything else.
	Operation string
	vars      map[string]string
	fence     *fence
	text      string
}

type fence struct {
	lock  string
	epoch int
}

// Parse reads the header that package node puts before its scripts.
func Parse(text string) Script {
	s := Script{Operation: "command", text: text}
	first, rest, _ := strings.Cut(text, "\n")
	if operation, found := strings.CutPrefix(first, "# kpmigrate: "); found {
		s.Operation, s.vars = operation, parseVariables(rest)
	} else if text == "" {
		s.Operation = "claim"
	}
	if s.Operation != "fence" {
		return s
	}
	_, inner, _ := strings.Cut(rest, "\n# kpmigrate: fenced\n")
	guarded := Parse(inner)
	guarded.fence = &fence{s.vars["lock"], s.number("epoch")}
	return guarded
}

// parseVariables reverses remote.Quote, up to the first line that is no assignment.
func parseVariables(text string) map[string]string {
	vars := map[string]string{}
	for {
		name, rest, found := strings.Cut(text, "='")
		if !found || strings.ContainsAny(name, "\n #") {
			return vars
		}
		for more := true; more; {
			var part string
			part, rest, _ = strings.Cut(rest, "'")
			rest, more = strings.CutPrefix(rest, `\''`)
			if more {
				part += "'"
			}
			vars[name] += part
		}
		text = strings.TrimPrefix(rest, "\n")
	}
}

func (s Script) number(name string) int {
	n, _ := strconv.Atoi(s.vars[name])
	return n
}

// Writes reports whether the script is meant to change the host. A pulse only touches the watchdog, and forgetting
// only does early what the kubelet would do, so they do not count.
func (s Script) Writes() bool {
	switch s.Operation {
	case scripting.BatchOperation, "agent", "firewall", "listeners", "traces", "facts", "embedded", "look", "read", "pulse", "heartbeat", "forget", "kubelet", "reach", "probe", "netfilter read":
		return false
	}
	return true
}

// String names the operation and the files that it is about.
func (s Script) String() string {
	words := []string{s.Operation}
	for _, c := range s.changes() {
		if c.After.Data == nil {
			c.After.Path = "-" + c.After.Path
		}
		words = append(words, c.After.Path)
	}
	return strings.TrimSpace(strings.Join(words, " ") + " " + s.vars["path"] + s.vars["dir"] + s.vars["image"])
}

// Run answers as the script would on a real host. Call Sync before, and again after a script that Writes.
func (m *Machine) Run(ctx context.Context, api API, s Script) ([]byte, error) {
	if s.fence != nil {
		if m.fence.lock == s.fence.lock && m.fence.epoch > s.fence.epoch {
			return nil, &remote.ExitError{Status: 77, Stderr: "a later run has taken over this node\n"}
		}
		m.fence = *s.fence
	}
	var out output
	var err error
	switch s.Operation {
	case "claim":
	case scripting.BatchOperation:
		return scripting.AnswerBatch(s.text, func(part string) ([]byte, error) { return m.Run(ctx, api, Parse(part)) }), nil
	case "traces":
		m.traces(&out)
	case "purge":
		m.purge()
	case "facts":
		m.facts(&out, api, s)
	case "look":
		out.line("hostname", m.Name)
		m.reportProxies(&out)
		m.examine(&out, api)
		out.line("end")
	case "firewall":
		m.firewall(&out)
	case "listeners":
		m.listeners(&out, api)
	case "agent":
		m.askAgent(&out)
	case "read":
		m.read(&out, s)
	case "pulse":
		m.pulse(&out, s)
	case "heartbeat":
		m.heartbeat(&out, s)
	case "forget":
		m.forget(&out)
	case "kubelet":
		m.checkKubelet(&out, s)
	case "reach":
		err = m.reach(api, s)
	case "probe":
		m.probe(&out, api, s)
	case "write":
		err = m.write(&out, s)
	case "mkdir":
		err = m.makeDir(&out, s)
	case "pull":
		err = m.pull(&out, s)
	case "tidy":
		m.tidy(&out, s)
	case "arm":
		m.arm(s)
	case "lifeline":
		m.lifeline = lifeline{runs: true}
	case "release":
		m.releaseLifeline(&out, s)
	case "unit":
		err = m.turnUnit(&out, s.vars["turn"] == "on")
	case "restart":
		err = m.restart(&out, api, s)
	case "embedded":
		m.reportEmbedded(&out)
	case "withdraw":
		m.withdraw(&out)
	case "netfilter read", "netfilter change", "netfilter withdraw":
		return m.netfilter(ctx, s)
	default:
		if m.Command != nil {
			return m.Command(m, s.text)
		}
		err = &remote.ExitError{Status: 127, Stderr: fmt.Sprintf("the simulated host does not know the script %.60q\n", s.text)}
	}
	return out, err
}

type output []byte

func (o *output) line(words ...string) { *o = append(append(*o, strings.Join(words, " ")...), '\n') }

func encode[T string | []byte](data T) string { return base64.StdEncoding.EncodeToString([]byte(data)) }

func decode(text string) []byte {
	data, _ := base64.StdEncoding.DecodeString(text)
	return data
}
