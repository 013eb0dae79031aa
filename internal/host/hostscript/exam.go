package hostscript

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// Exam is what a host's proxy does now. Its zero value says that nothing could be found out.
type Exam struct {
	Disconnected     bool // it has sockets, and none that it opened itself; not looked at if Login works
	Stuck            bool // its health port says that changes have waited too long
	HealthPortSilent bool // so Stuck is not known
	Login            Login
	Log              string    // its latest failures to watch the API, each after its time
	Now              time.Time // by the same clock
	Links            netfilter.Links
	Settings         []byte // its /configz
}

// Login is a request to the API with the proxy's own credential, from its host.
type Login struct {
	Server      string // empty when it was not tried
	Unchecked   string // why it was not tried
	Status      int    // of HTTP, or 0
	Unreachable bool   // no TCP connection came about
	Untrusted   bool   // the proxy's CA did not sign the server's certificate
}

// Address is one of a host's own. Those on kube-ipvs0 and IPv6's link-local ones are left out.
type Address struct {
	Interface string
	Prefix    netip.Prefix // the address itself, with the length of its network
	Ethernet  bool         // unlike a tunnel's or loopback's
}

// examineCode is examine.sh with all that it calls.
func examineCode() string {
	return netfilter.LinkFunctions() + loginCode() + code()["proxies.sh"] + code()["examine.sh"]
}

var lookScript = sync.OnceValue(func() string {
	return scripting.Script("look", nil, examineCode(), code()["look.sh"])
})

// Look reads only what Facts says of the proxies and the host's addresses.
func Look(ctx context.Context, host remote.Runner) (*Facts, error) {
	reply, err := scripting.Call(ctx, host, lookScript())
	if err != nil {
		return nil, err
	}
	return parseFacts(reply)
}

func parseExam(reply scripting.Reply) Exam {
	// As /proc/net/tcp spells them.
	const listening, established = "0A ", "01 "
	sockets := reply["socket"]
	outgoing := func(row string) bool {
		port, open := strings.CutPrefix(row, established)
		return open && !slices.Contains(sockets, listening+port)
	}
	healthStatus, healthPort := parseHealthPage(reply)
	exam := Exam{
		Disconnected: len(sockets) > 0 && !slices.ContainsFunc(sockets, outgoing),
		// Another program may hold the health port.
		Stuck:            healthStatus == "503" && slices.Contains(sockets, fmt.Sprintf("%s%04X", listening, healthPort)),
		HealthPortSilent: healthStatus == "000",
		Login:            parseLogin(reply),
		Links:            netfilter.ParseLinks(reply),
		Settings:         []byte(reply.Last("settings")),
	}
	if seconds, err := strconv.ParseInt(reply.Last("now"), 10, 64); err == nil {
		exam.Log = strings.Join(reply["log"], "\n")
		exam.Now = time.Unix(seconds, 0)
	}
	return exam
}

// parseHealthPage finds the answer to /livez. The status is empty if that was not asked.
func parseHealthPage(reply scripting.Reply) (status string, port int) {
	for _, line := range reply["http-status"] {
		status, url, _ := strings.Cut(line, " ")
		if origin, found := strings.CutSuffix(url, "/livez"); found {
			port, _ = strconv.Atoi(origin[strings.LastIndex(origin, ":")+1:]) // no socket has port 0
			return status, port
		}
	}
	return "", 0
}

func parseLogin(reply scripting.Reply) Login {
	const refused, timedOut, untrusted = 7, 28, 60 // curl's exit codes
	if !reply.Has("api") {
		return Login{Unchecked: reply.Last("api-unchecked")}
	}
	var exit, status int
	var connectedAfter float64
	var server string
	if _, err := fmt.Sscanf(reply.Last("api"), "%d %d %f %s", &exit, &status, &connectedAfter, &server); err != nil {
		return Login{Unchecked: fmt.Sprintf("the host's HTTPS client exits with status %d", exit)}
	}
	login := Login{
		Server:      server,
		Status:      status,
		Unreachable: exit == refused || exit == timedOut && connectedAfter == 0,
		Untrusted:   exit == untrusted,
	}
	if status == 0 && !login.Unreachable && !login.Untrusted {
		login.Unchecked = fmt.Sprintf("a request to %s gets no answer, with curl's exit status %d", server, exit)
	}
	return login
}

func parseAddresses(reply scripting.Reply) (addresses []Address) {
	const ethernet = "1" // ARPHRD_ETHER
	for _, line := range reply["address"] {
		words := strings.Fields(line)
		if len(words) != 3 {
			continue
		}
		prefix, err := netip.ParsePrefix(words[1])
		// One end of a point-to-point link comes without a length.
		if bare, bareErr := netip.ParseAddr(words[1]); bareErr == nil {
			prefix, err = netip.PrefixFrom(bare, bare.BitLen()), nil
		}
		if err == nil {
			addresses = append(addresses, Address{Interface: words[0], Prefix: prefix, Ethernet: words[2] == ethernet})
		}
	}
	return addresses
}
