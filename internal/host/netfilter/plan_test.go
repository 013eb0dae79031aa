package netfilter

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"

	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

// parsed reads survey lines that are separated by semicolons.
func parsed(t *testing.T, text string) Survey {
	t.Helper()
	s, err := ParseSurvey(strings.Split(text, "; "))
	require.NoError(t, err)
	return s
}

func TestEmptySurvey(t *testing.T) {
	s, err := ParseSurvey(nil)
	require.NoError(t, err)
	for _, s := range []Survey{s, {}} {
		assert.Equal(t, Leftovers{}, s.Leftovers(Scope{}))
		assert.Empty(t, s.ForeignVirtualServers(Scope{Keep: "nftables"}))
		assert.NoError(t, s.Supports("ipvs", ""))
	}
}

func TestParseSurveyRefusesWhatIsNotOurs(t *testing.T) {
	for _, line := range []string{
		"", "surprise", "chain iptables-nft filter KUBE-FIREWALL 1 1", "chain iptables-nft nat KUBE-SVC-ADMIN 1 1",
		"chain iptables-nft nat KUBE-SERVICES 1", "chain iptables-nft nat KUBE-SERVICES -1 0", "chain arptables nat KUBE-SERVICES 1 1",
		"rule iptables-nft nat -F", "set KUBE-DST-X", "counter other", "nftable inet kube-proxy", "nftable ip filter",
		"server tcp 10.0.0 80 0 -", "server tcp 10.0.0.1 65536 0 -",
	} {
		_, err := ParseSurvey([]string{line})
		assert.ErrorContains(t, err, "reading the netfilter survey", "%q", line)
	}
}

func TestParseRule(t *testing.T) {
	for line, want := range map[string]rule{
		`-A INPUT -m conntrack --ctstate NEW -m comment --comment "a b" -j X`: {chain: "INPUT", target: "X", comment: "a b", plain: true},
		`-A INPUT -m comment --comment "\" -j KUBE-SERVICES \\" -j DROP`:      {chain: "INPUT", target: "DROP", comment: `" -j KUBE-SERVICES \`, plain: true},
		`-A INPUT -m comment --comment -j`:                                    {chain: "INPUT", comment: "-j", plain: true},
		`-A INPUT -m conntrack ! --ctstate NEW -j X`:                          {chain: "INPUT", target: "X"},
		`-A C -m set --match-set S dst -m nfacct --nfacct-name  n -g X`:       {chain: "C", target: "X", sets: []string{"S"}, counters: []string{"n"}},
	} {
		got, err := parseRule(line)
		require.NoError(t, err)
		want.text = line[len("-A "):]
		assert.Equal(t, want, got)
	}
}

func TestWhoseVirtualServer(t *testing.T) {
	scope := Scope{ExcludeCIDRs: []string{"nonsense", "192.0.2.0/24"}, NodePorts: []int32{30080}}
	for survey, ours := range map[string]bool{
		"server tcp 10.96.0.1 443 0 -b":                         true,
		"server tcp 10.0.0.2 30080 0 -l; link":                  true,
		"server tcp 192.0.2.1 30080 0 -ln":                      true,
		"server tcp 10.0.0.2 30080 0 -l":                        false, // IPVS mode never ran
		"server tcp 10.0.0.9 30080 0 -; link":                   false,
		"server tcp 10.0.0.2 443 0 -l; link":                    false,
		"server tcp 192.0.2.1 443 0 -b; link":                   false,
		"server tcp 192.0.2.1 30080 0 -l; link":                 false,
		"server tcp 203.0.113.1 443 0 -bl; set KUBE-CLUSTER-IP": false,
		"server fwmark 30080 0 0 -bln":                          false,
	} {
		got, _ := parsed(t, survey).splitServers(scope)
		assert.Equal(t, ours, len(got) == 1, survey)
	}
}

func TestBothBackEndsStayUnlessTheProxySaysWhichItUses(t *testing.T) {
	const both = "chain iptables-nft nat KUBE-SERVICES 1 2; chain iptables-legacy nat KUBE-SERVICES 1 3"
	l := parsed(t, both).Leftovers(Scope{Keep: "iptables"})
	assert.Zero(t, l.Total())
	assert.Len(t, l.Kept, 1)
	assert.Equal(t, []Count{{"iptables-legacy chains", 1}, {"iptables-legacy rules", 3}},
		parsed(t, both+"; proxy-backend nft").Leftovers(Scope{Keep: "iptables"}).Counts)
}

func TestKeptMasqueradeChainLetsGoOfItsSet(t *testing.T) {
	p := parsed(t, "chain iptables-nft nat KUBE-POSTROUTING 1 4; set KUBE-LOOP-BACK; cni /etc/cni/net.d/a.conf; "+
		"rule iptables-nft nat -A KUBE-POSTROUTING -m set --match-set KUBE-LOOP-BACK dst,dst,src -j MASQUERADE").plan(Scope{})
	assert.Equal(t, []string{"KUBE-LOOP-BACK"}, p.sets)
	assert.Equal(t, []string{"*nat", "-D KUBE-POSTROUTING -m set --match-set KUBE-LOOP-BACK dst,dst,src -j MASQUERADE", "COMMIT"}, p.tables[0].transaction())
}

func TestSysctlsAreReportedWithTheirMode(t *testing.T) {
	const sysctls = "sysctl conf/all/route_localnet 1; sysctl conf/all/arp_ignore 1"
	assert.Empty(t, parsed(t, sysctls).Leftovers(Scope{}).Kept)
	kept := parsed(t, sysctls+"; chain iptables-nft nat KUBE-NODEPORTS 1 0").Leftovers(Scope{}).Kept
	require.Len(t, kept, 1)
	assert.Contains(t, kept[0], "net.ipv4.conf.all.route_localnet=1")
}

func TestMissing(t *testing.T) {
	const rules = "chain iptables-nft nat KUBE-SERVICES 1 0; tool netlink host"
	image := Scope{Image: "kube-proxy"}
	for _, c := range []struct {
		survey string
		scope  Scope
		want   string
	}{
		{rules + "; tool iptables-nft image; proxy 1", image, "install iptables-nft"},
		{rules + "; tool iptables-nft image; proxy 1; tool ctr host", image, ""},
		{rules + "; proxy 1; tool nft image; tool ctr host", image, "install iptables-nft"},
		{rules + "; tool ctr host", image, ""},
		{"servers 1; tool conntrack host; tool ctr host", image, "install ipvsadm, perl or python3"},
		{"link; tool ip host; tool conntrack host; unseen ipsets", Scope{}, "install ipset, perl or python3"},
		{rules + "; tool iptables-nft host; unreadable iptables-nft filter", Scope{}, "cannot read iptables-nft filter"},
		{"nftable ip kube-proxy; tool netlink host; unreadable iptables-nft filter", Scope{}, ""},
		{"failed ip6tables-nft Failed to initialize nft: Protocol not supported", Scope{}, ""},
		{"chain iptables-legacy nat KUBE-SERVICES 1 0; tool netlink host; tool ctr host", image, "install flock"},
		{"saved 2; tool netlink host", Scope{}, "another version"},
	} {
		missing := parsed(t, c.survey).Leftovers(c.scope).Missing
		if c.want == "" {
			assert.Empty(t, missing, c.survey)
		} else {
			assert.Contains(t, strings.Join(missing, "\n"), c.want, c.survey)
		}
	}
}

func TestSupports(t *testing.T) {
	const everything = iptablesModules + " " + ipvsModules + " " + nftablesModules + " " + nftablesIPv6 + " ip_vs_rr ip_vs_lc"
	lacking := func(absent ...string) string {
		survey := "kernel 6.1; offers ipv6; module-index"
		for name := range strings.FieldsSeq(strings.ReplaceAll(everything, "|", " ")) {
			if !slices.Contains(absent, name) {
				survey += "; module " + name
			}
		}
		return survey
	}
	for _, c := range []struct{ survey, mode, scheduler, problem string }{
		{"kernel 4.18.0-553.el8", "iptables", "", ""},
		{"kernel 5.4.0; offers nftables", "nftables", "", "5.13"},
		{"kernel 5.13.0; offers nftables", "nftables", "", ""},
		{"kernel 10.0; module-index", "nftables", "", "(nf_tables, "},
		{lacking("nft_ct"), "nftables", "", "(nft_ct)"},
		{lacking("nft_fib_ipv4", "nft_fib_ipv6"), "nftables", "", "(nft_fib_ipv4, nft_fib_ipv6)"},
		{strings.Replace(lacking("nft_fib_ipv6"), "offers ipv6; ", "", 1), "nftables", "", ""},
		{lacking("nft_compat", "xt_comment", "ip_set"), "nftables", "", ""},
		{lacking("nft_compat"), "iptables", "", ""},
		{lacking("nft_compat", "iptable_nat", "xt_comment"), "iptables", "", "(nft_compat or iptable_nat, xt_comment)"},
		{lacking("dummy"), "ipvs", "", "(dummy)"},
		{lacking("ip_vs_rr"), "ipvs", "", "(ip_vs_rr)"},
		{lacking("ip_vs_rr"), "ipvs", "lc", ""},
		{lacking("ip_vs_lc"), "ipvs", "lc", "(ip_vs_lc)"},
		{"kernel 6.1; offers nftables", "ipvs", "", "does not offer ipvs"},
		{"kernel 6.1; offers ipvs", "ipvs", "", ""},
		{"kernel 6.1", "userspace", "", "unknown proxy mode"},
	} {
		if err := parsed(t, c.survey).Supports(c.mode, c.scheduler); c.problem == "" {
			assert.NoError(t, err, "%+v", c)
		} else {
			assert.ErrorContains(t, err, c.problem)
		}
	}
}

func TestContainerdName(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, want := range map[string]string{
		"registry.k8s.io/kube-proxy:v1.34.3":     "registry.k8s.io/kube-proxy:v1.34.3",
		"registry.k8s.io/kube-proxy:v1" + digest: "registry.k8s.io/kube-proxy" + digest,
		"mirror:5000/kube-proxy":                 "mirror:5000/kube-proxy:latest",
		"rancher/hardened-kubernetes:v1":         "docker.io/rancher/hardened-kubernetes:v1",
		"kube-proxy:v1":                          "docker.io/library/kube-proxy:v1",
	} {
		assert.Equal(t, want, containerdName(image))
	}
}

// stuckNode answers every read alike, whatever is done to it.
type stuckNode struct {
	survey  string
	failure error
	changes int
}

func (n *stuckNode) Run(_ context.Context, script string) ([]byte, error) {
	if strings.HasPrefix(script, "# kpmigrate: "+changeOperation) {
		n.changes++
		return nil, n.failure
	}
	return []byte("nf " + strings.ReplaceAll("kernel 6.1; tool netlink host; tool iptables-nft host; "+n.survey, "; ", "\nnf ")), nil
}

func TestCleanReportsWhatItCouldNotDo(t *testing.T) {
	for _, c := range []struct {
		node    stuckNode
		scope   Scope
		want    string
		changes int
	}{
		{stuckNode{survey: "set KUBE-CLUSTER-IP"}, Scope{}, "remain (ipsets: 1): something puts them back", maxRounds},
		{stuckNode{survey: "set KUBE-CLUSTER-IP", failure: &remote.ExitError{Status: 1, Stderr: "busy"}}, Scope{}, "busy", maxRounds},
		{stuckNode{survey: "set KUBE-CLUSTER-IP", failure: errors.New("fenced")}, Scope{}, "fenced", 1},
		{stuckNode{survey: "server tcp 10.96.0.1 443 9 -n"}, Scope{}, "remain", maxRounds},
		{stuckNode{survey: "set KUBE-CLUSTER-IP"}, Scope{Keep: "IPVS"}, "unknown proxy mode", 0},
		{
			stuckNode{survey: "chain iptables-nft nat KUBE-SERVICES 1 1; chain iptables-nft nat KUBE-NODEPORTS 1 0; " +
				"rule iptables-nft nat -A KUBE-SERVICES -j KUBE-NODEPORTS"},
			Scope{Keep: "ipvs"}, "wait until kube-proxy has synced", 0,
		},
	} {
		_, err := Clean(t.Context(), &c.node, c.scope)
		assert.ErrorContains(t, err, c.want)
		assert.Equal(t, c.changes, c.node.changes, c.want)
	}
}

func FuzzParseRule(f *testing.F) {
	f.Add("kubernetes service portals", "-A INPUT -j KUBE-SERVICES")
	f.Add(`" -j KUBE-SERVICES \`, `-A X -m comment --comment "open`)
	f.Fuzz(func(t *testing.T, comment, line string) {
		if r, err := parseRule(line); err == nil {
			assert.Equal(t, line, "-A "+r.text)
		}
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `'`, `\'`).Replace(comment)
		if r, err := parseRule(`-A INPUT -m comment --comment "` + quoted + `" -j DROP`); err == nil {
			assert.Equal(t, rule{text: r.text, chain: "INPUT", target: "DROP", comment: comment, plain: true}, r)
		}
	})
}

// Whatever a node prints, the script made from it calls only the known steps, and deletes only kube-proxy's chains.
func FuzzParseSurvey(f *testing.F) {
	f.Add("chain iptables-nft nat KUBE-SERVICES 1 1\nrule iptables-nft nat -A OUTPUT -m comment --comment \"$(x)\" -j KUBE-SERVICES", "")
	f.Add("link\nserver udp fd00::1 53 0 -b\nset KUBE-CLUSTER-IP\nudp local 30053\nflow 10.0.0.2 30053 1 -l\nsaved 1", "iptables")
	f.Add("nftable ip kube-proxy\ncounter localhost_nps_accepted_pkts\nchain ip6tables-legacy nat KUBE-SEP-AAAAAAAAAAAAAAAA 1 2", "ipvs")
	f.Fuzz(func(t *testing.T, text, keep string) {
		s, err := ParseSurvey(strings.Split(text, "\n"))
		if err != nil {
			return
		}
		scope, index := Scope{Keep: keep}, newChainIndex()
		l := s.Leftovers(scope)
		assert.GreaterOrEqual(t, l.Total(), 0)
		assert.NotContains(t, strings.Join(append(append(l.Kept, l.Blind...), l.Missing...), ""), "\x1b")
		p := s.plan(scope)
		for _, change := range p.tables {
			for _, c := range change.deleted {
				assert.NotNil(t, index.find(change.id.name, c.name))
			}
		}
		file, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(strings.ToValidUTF8(p.removalSteps().String(), "?")), "")
		require.NoError(t, err)
		syntax.Walk(file, func(node syntax.Node) bool {
			if call, ok := node.(*syntax.CallExpr); ok {
				assert.Contains(t, []string{"save_list", "prefer_source", "delete_link", "delete", "restore"}, call.Args[0].Lit())
			}
			return true
		})
	})
}
