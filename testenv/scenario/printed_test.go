package scenario

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/testenv/sim"
)

// requireInOrder finds each phrase after the one before it, wherever the text is folded.
func requireInOrder(t *testing.T, text string, phrases ...string) {
	t.Helper()
	rest := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		var found bool
		_, rest, found = strings.Cut(rest, phrase)
		require.True(t, found, "%q is missing, or too early, in:\n%s", phrase, text)
	}
}

func TestThePrintedStepsAreInTheOrderOfTheRun(t *testing.T) {
	const unlabel = "remove the label kpmigrate.io/proxy"
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		printed := l.must("plan --mode nftables -v").stdout
		requireInOrder(l.t, printed, "Before the nodes", "On cp1", "update configmap kube-proxy", "Last, on cp1", unlabel)
		require.Equal(l.t, 1, strings.Count(printed, unlabel))
		require.NotContains(l.t, l.must("plan --mode nftables").stdout, "Last, on", "the short list has no inner steps")

		requireInOrder(l.t, l.must("run --mode nftables").stderr, "update configmap kube-proxy", unlabel)
	})
}

func TestTheShortListSaysWhatBecomesOfTheProxy(t *testing.T) {
	phrases := map[string]string{
		"to Cilium":   "stop the proxy; label the node kpmigrate.io/replacement=on; make sure that Cilium",
		"without SSH": "stop the proxy; start the new one; check the Services",
	}
	for _, m := range migrations() {
		phrase, chosen := phrases[m.name]
		if !chosen {
			continue
		}
		delete(phrases, m.name)
		m.each(t, func(l *lab) {
			l.settled()
			requireInOrder(l.t, l.must(m.command+" --dry-run").stdout, phrase)
		})
	}
	require.Empty(t, phrases, "no migration has these names")
}

func TestAPrintedCommandHidesSSHArgumentsThatMayBeSecret(t *testing.T) {
	within(t, sim.Options{}, func(l *lab) {
		l.settled()
		for _, flag := range []string{"--ssh-common-args", "--ssh-extra-args", "--scp-extra-args"} {
			for _, option := range []string{"-oProxyCommand=jump/hunter2", "-oproxycommand=jump/hunter2", "-oSetEnv=PW=hunter2"} {
				printed := l.must("plan --to static -o markdown " + flag + "=" + option).String()
				require.NotContains(l.t, printed, "hunter2")
				require.Contains(l.t, printed, flag+" '***'")
			}
			require.Contains(l.t, l.must("plan --to static "+flag+"=-oProxyJump=bastion").stdout, flag+" -oProxyJump=bastion")
			l.refused("rollback "+flag+" ***", flag, "Put the arguments in its place")
		}
	})
}
