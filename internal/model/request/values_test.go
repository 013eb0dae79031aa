package request

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/ways"
)

func TestParseDeadline(t *testing.T) {
	now := time.Date(2030, 1, 30, 23, 0, 0, 0, time.UTC)
	for text, want := range map[string]time.Duration{
		"90m": 90 * time.Minute, "23:30": 30 * time.Minute, "01:00": 2 * time.Hour, "22:55": -5 * time.Minute, "2030-01-31T05:30:00+01:00": 330 * time.Minute,
	} {
		at, err := parseDeadline(text, now)
		require.NoError(t, err)
		assert.Equal(t, want, at.Sub(now), text)
	}
	_, err := parseDeadline("soon", now)
	assert.ErrorContains(t, err, "such as 90m")
}

func TestWidth(t *testing.T) {
	for _, c := range []struct {
		serial string
		total  int
		widths map[int]int // by the number done
	}{
		{"", 3, map[int]int{0: 1, 1: 2, 2: 2}},
		{"", 500, map[int]int{0: 1, 1: 2, 7: 8, 49: 50, 400: 50}},
		{"3", 10, map[int]int{0: 3, 9: 3}},
		{"30%", 10, map[int]int{0: 3}},
		{"99%", 10, map[int]int{0: 9}},
		{"1%", 10, map[int]int{0: 1}},
		{"100%", 7, map[int]int{0: 7}},
		{"1, 5,20%", 100, map[int]int{0: 1, 1: 5, 5: 5, 6: 20, 99: 20}},
	} {
		var serial Serial
		require.NoError(t, serial.set(c.serial))
		for done, want := range c.widths {
			assert.Equal(t, want, serial.Width(done, c.total), "%q with %d of %d done", c.serial, done, c.total)
		}
	}
}

func TestABadValueNamesItsFlag(t *testing.T) {
	for name, values := range (Flags{
		"serial":        {"0", "-1", "101%", "half", "1.5", "%"},
		"to":            {"statc"},
		"mode":          {"userspace"},
		"proxy-version": {"1.34", "latest"},
		"set":           {"conntrack.min", "=1", "a..b=1", "nodePortAddresses=[[]"},
		"soak":          {"-1m", "10"},
		"forks":         {"-1", "many"},
		"allow":         {"everything", "version-skew=w1", "broken-services=", "broken-services=cart", "shop/cart", "broken-services=a/b,version-skew,c/d"},
	}) {
		for _, text := range values {
			_, err := Parse(Flags{name: {text}})
			assert.ErrorContains(t, err, Spell([]string{"--" + name, text})+": ")
		}
	}
	_, err := Parse(Flags{"of-a-later-release": {"true"}})
	assert.ErrorContains(t, err, "use a newer one")
}

func TestSetReadsAValueAsItWasMeant(t *testing.T) {
	for assignment, want := range map[string]string{
		"conntrack.maxPerCore=65536":               `{"conntrack": {"maxPerCore": 65536}}`,
		"iptables.masqueradeAll=true":              `{"iptables": {"masqueradeAll": true}}`,
		"iptables.syncPeriod=45s":                  `{"iptables": {"syncPeriod": "45s"}}`,
		"iptables.syncPeriod=null":                 `{"iptables": {"syncPeriod": null}}`,
		"bindAddress=::":                           `{"bindAddress": "::"}`,
		"metricsBindAddress=[::]:10249":            `{"metricsBindAddress": "[::]:10249"}`,
		"metricsBindAddress=":                      `{"metricsBindAddress": ""}`,
		"nodePortAddresses=[10.0.0.0/8, fd00::/8]": `{"nodePortAddresses": ["10.0.0.0/8", "fd00::/8"]}`,
		"clusterCIDR=10.0.0.0/8,fd00::/8":          `{"clusterCIDR": "10.0.0.0/8,fd00::/8"}`,
		"a={{ b }}":                                `{"a": "{{ b }}"}`,
	} {
		config, err := configOf(assignment)
		require.NoError(t, err, assignment)
		assert.JSONEq(t, want, string(config), assignment)
	}
}

func TestAllowNamesItsLosses(t *testing.T) {
	r, err := Parse(Flags{"allow": {"broken-services=shop/cart,shop/db,version-skew", "broken-services=node-port"}})
	require.NoError(t, err)
	assert.Equal(t, ways.Losses{Named: []string{"shop/cart", "shop/db", "node-port"}}, r.Losses())
	assert.True(t, r.Allows(TrapSkew))
	assert.False(t, r.Allows(TrapBrokenServices))

	r, err = Parse(Flags{"allow": {"broken-services"}}.Over(r.Flags()))
	require.NoError(t, err)
	assert.True(t, r.Losses().All)
	assert.True(t, r.Allows(TrapSkew), "a later --allow adds to the inherited ones")

	r, err = Parse(Flags{"allow": {""}}.Over(r.Flags()))
	require.NoError(t, err)
	assert.Empty(t, r.Allow)
}

func TestArgumentsAreSpelledAsAPersonWould(t *testing.T) {
	r, err := Parse(Flags{
		"mode": {"NFTables"}, "soak": {"1h0m0s"}, "ipvs-drain-timeout": {"0s"}, "drain-timeout": {"600s"}, "verify": {"curl -u me:hunter2"},
		"reason": {"Bob's ticket"}, "set": {`nodePortAddresses=["primary"]`}, "pause": {"false"},
	})
	require.NoError(t, err)
	assert.Equal(t, `--mode nftables --set 'nodePortAddresses=["primary"]' --soak 1h --verify '***' --ipvs-drain-timeout 0 --reason 'Bob'"'"'s ticket'`, Spell(r.Args()))
}
