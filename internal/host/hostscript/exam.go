package hostscript

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kpmigrate/kpmigrate/internal/host/shell"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Exam is what a host's proxy does now. Its zero value says that nothing could be found out.
type Exam struct {
	Disconnected bool // it has sockets, and none that it opened itself; not looked at if Login works
	Stuck        bool // its health port says that changes have waited too long
	Login        Login
	Log          string                   // its latest failures to watch the API, each after its time
	Now          time.Time                // by the same clock
	HasRules     map[corev1.IPFamily]bool // without the families that could not be looked at
	Settings     []byte                   // its /configz
	Addresses    []netip.Addr             // all of the host's, where nodePortAddresses chooses among them
}

// Login is a request to the API with the proxy's own credential, from its host.
type Login struct {
	Server      string // empty when it was not tried
	Status      int    // of HTTP, or 0
	Unreachable bool   // no TCP connection came about
	Untrusted   bool   // the proxy's CA did not sign the server's certificate
}

// Look reads only what Facts says of the proxies.
func Look(ctx context.Context, host remote.Runner) (*Facts, error) {
	r, err := shell.Call(ctx, host, script("look", nil, "proxies", "examine"))
	if err != nil {
		return nil, err
	}
	return parseFacts(r)
}

func parseExam(r shell.Reply) Exam {
	const listening, established, healthPort = "0A ", "01 ", "2810" // in /proc/net/tcp
	sockets := r["socket"]
	outgoing := func(row string) bool {
		port, open := strings.CutPrefix(row, established)
		return open && !slices.Contains(sockets, listening+port)
	}
	exam := Exam{
		Disconnected: len(sockets) > 0 && !slices.ContainsFunc(sockets, outgoing),
		Stuck:        r.Has("status") && r["status"][0] == "503" && slices.Contains(sockets, listening+healthPort),
		HasRules:     map[corev1.IPFamily]bool{},
		Settings:     []byte(r.Last("settings")),
	}
	if seconds, err := strconv.ParseInt(r.Last("now"), 10, 64); err == nil {
		exam.Log, exam.Now = strings.Join(r["log"], "\n"), time.Unix(seconds, 0)
	}
	for _, line := range r["rules"] {
		family, state, _ := strings.Cut(strings.Clone(line), " ")
		exam.HasRules[corev1.IPFamily(family)] = state == "present"
	}
	for _, line := range r["address"] {
		text, _, _ := strings.Cut(line, "/")
		if address, err := netip.ParseAddr(text); err == nil {
			exam.Addresses = append(exam.Addresses, address)
		}
	}
	const refused, timedOut, untrusted = 7, 28, 60 // curl's exit codes
	var exit int
	var status, server string
	var connectedAfter float64
	if _, err := fmt.Sscan(r.Last("api"), &exit, &status, &connectedAfter, &server); err == nil {
		exam.Login = Login{Server: server, Unreachable: exit == refused || exit == timedOut && connectedAfter == 0, Untrusted: exit == untrusted}
		exam.Login.Status, _ = strconv.Atoi(status) // 000 where there was none
	}
	return exam
}
