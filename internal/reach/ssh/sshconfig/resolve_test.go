package sshconfig

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func resolve(t *testing.T, content, host string, words ...string) (*Config, error) {
	t.Helper()
	home := t.TempDir()
	require.NoError(t, os.Mkdir(home+"/.ssh", 0o700))
	require.NoError(t, os.WriteFile(home+"/.ssh/config", []byte(content), 0o600))
	require.NoError(t, os.WriteFile(home+"/system", []byte("User system\nPort 2022\n"), 0o600))
	args, err := ParseArgs(words)
	if err != nil {
		return nil, err
	}
	return (&Resolver{Home: home, LocalUser: "me", SystemFile: home + "/system"}).Resolve(t.Context(), host, args)
}

func TestAgreesWithOpenSSH(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil {
		require.Empty(t, os.Getenv("CI"), "install openssh-client")
		t.Skip("install openssh-client")
	}
	account, err := user.Current()
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	lines := func(extra string) string {
		var text string
		for range 12 {
			n := strconv.Itoa(1 + random.IntN(3))
			text += pick(
				"Host web"+n, "Host *", "host web? !web"+n, "Host db* *.lan", "Match all", "Match host *.lan,db1", "Match final host *.lan",
				"Match originalhost web* !user u"+n, `Match exec "test %h = web`+n+`"`, "Match localuser "+account.Username+" user u*",
				"HostName %h.lan", "Hostname=db"+n, "User u"+n+" # comment", "  PORT = 220"+n, `IdentityFile "/keys/a `+n+`"`,
				"IdentityFile /keys/"+n, "ProxyJump u@gate"+n+":22", `ProxyCommand nc "%h" `+n, "HostKeyAlias alias"+n, "", extra, extra,
			) + pick("\n", "\r\n")
		}
		return text
	}
	dir := t.TempDir()
	main, included := filepath.Join(dir, "main"), filepath.Join(dir, "included")
	for range 200 {
		files := []string{lines("Include " + dir + "/incl*"), lines("# nothing")}
		require.NoError(t, os.WriteFile(main, []byte(files[0]), 0o600))
		require.NoError(t, os.WriteFile(included, []byte(files[1]), 0o600))
		host := pick("web1", "web2", "db1", "x.lan")
		words := strings.Fields("-F " + main + pick("", " -l u1", " -Cp2", " -o User=u2 -l u3", " -J other", " -oProxyCommand=none"))
		out, err := exec.Command("ssh", append(words, "-G", host)...).Output()
		require.NoError(t, err)
		want := map[string]string{}
		for line := range strings.Lines(string(out)) {
			keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			if !strings.HasPrefix(value, "~/.ssh/id_") {
				want[keyword] = strings.TrimPrefix(want[keyword]+"|"+value, "|")
			}
		}
		args, err := ParseArgs(words)
		require.NoError(t, err)
		c, err := (&Resolver{LocalUser: account.Username}).Resolve(t.Context(), host, args)
		require.NoError(t, err)
		for keyword, got := range map[string]string{
			"hostname": c.HostName(), "user": c.User(), "port": strconv.Itoa(c.Port()), "identityfile": strings.Join(c.Paths("IdentityFile"), "|"),
			"proxyjump": c.Get("ProxyJump"), "proxycommand": c.Get("ProxyCommand"), "hostkeyalias": c.Get("HostKeyAlias"),
		} {
			require.Equal(t, want[keyword], got, "%s of %s %v\n%s\nincluded:\n%s", keyword, host, words, files[0], files[1])
		}
	}
}

func TestSystemFileIsWeakestAndReplacedByF(t *testing.T) {
	for words, want := range map[string]string{"": "own:2022", "-F ~/.ssh/config": "own:22", "-F none": "me:22"} {
		c, err := resolve(t, "\ufeffUser own\nMatch localnetwork 192.0.2.255/32\nPort 1\n", "a", strings.Fields(words)...)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(c.User(), ":", c.Port()))
	}
}

func TestMistakes(t *testing.T) {
	for _, c := range []struct{ content, words, want string }{
		{content: "\nPort ssh", want: `config:2: Port is "ssh"`},
		{content: "User", want: `config:1: "User" needs a value`},
		{content: `User "a`, want: "config:1: a quote is not closed"},
		{content: "Match colour red", want: `config:1: unknown Match criterion "colour"`},
		{content: "Match host", want: "needs a value"},
		{content: "Include config", want: "include itself"},
		{content: "ConnectTimeout soon", want: "a time such as"},
		{content: `Match exec "echo %r"`, words: "-l $(id)", want: "not safe"},
		{words: "-o StrictHostKeyChecking=nope", want: "use yes, ask, accept-new or no"},
		{words: "-F /no/such/file", want: "/no/such/file"},
		{words: "-i", want: "-i needs a value"},
		{words: "--help", want: "unknown option"},
	} {
		_, err := resolve(t, c.content, "a", strings.Fields(c.words)...)
		assert.ErrorContains(t, err, c.want, cmp.Or(c.content, c.words))
	}
}

func TestAlgorithms(t *testing.T) {
	for list, want := range map[string]string{"b2,zz,a": "b2 a", "+c": "a b1 b2 c", "-b*": "a", "^b2": "b2 a b1"} {
		c, err := resolve(t, "Ciphers "+list, "a")
		require.NoError(t, err)
		assert.Equal(t, strings.Fields(want), c.Algorithms("Ciphers", []string{"a", "b1", "b2"}, []string{"a", "b1", "b2", "c"}))
	}
}

func FuzzCommandLine(f *testing.F) {
	f.Add("-Cp22 -oProxyCommand=nc -o User='a' -i ~/%d/%C -J a,b")
	f.Fuzz(func(t *testing.T, line string) {
		args, err := ParseArgs(strings.Split(line, " "))
		if err != nil || strings.Contains(strings.ToLower(line), "canonical") { // that would ask DNS
			return
		}
		args.ConfigFile = "none"
		if c, err := new(Resolver).Resolve(t.Context(), "host", args); err == nil {
			c.Paths("IdentityFile")
			require.True(t, c.Port() > 0 && c.Port() < 1<<16)
		}
	})
}
