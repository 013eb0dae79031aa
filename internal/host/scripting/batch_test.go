package scripting_test

import (
	"context"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/scripting"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func TestPrefetchedScriptsAnswerAsIfRunAlone(t *testing.T) {
	sh := func(script string) ([]byte, error) { return exec.Command("sh", "-c", script).Output() }
	trips := 0
	host := remote.RunnerFunc(func(_ context.Context, script string) ([]byte, error) {
		trips++
		output, err := sh(script)
		if trips == 1 {
			assert.Equal(t, string(output), string(scripting.AnswerBatch(script, sh)), "the simulator's shell")
		}
		return output, err
	})
	const first, second, failing, last = "word=set; printf one; exit", `echo "two$word"`, "echo half; exit 3", "echo four"
	prefetched, err := scripting.Prefetch(t.Context(), host, first, second, failing, last)
	require.NoError(t, err)

	for _, c := range []struct {
		script, output string
		fails          bool
		trips          int
	}{
		{second, "two\n", false, 1},
		{first, "one", false, 1},
		{first, "one", false, 2}, // a second look is a fresh one
		{failing, "half\n", true, 3},
		{last, "four\n", false, 4},
	} {
		output, err := prefetched.Run(t.Context(), c.script)
		assert.Equal(t, c.output, string(output))
		assert.Equal(t, c.fails, err != nil, c.script)
		assert.Equal(t, c.trips, trips, c.script)
	}
}

func TestThePartsOfABatchShareOneTrialOfTheInterpreter(t *testing.T) {
	host := remote.RunnerFunc(func(_ context.Context, script string) ([]byte, error) {
		return exec.Command("sh", "-c", "perl() { echo tried; }\n"+script).Output()
	})
	first := scripting.Script("first", scripting.Vars{"word": "one"}, `find_interpreter; echo "$word $interpreter"`)
	second := scripting.Script("second", nil, `find_interpreter; echo "two$word $interpreter"`)
	prefetched, err := scripting.Prefetch(t.Context(), host, first, second)
	require.NoError(t, err)
	for script, want := range map[string]string{first: "tried\none perl\n", second: "two perl\n"} {
		output, err := prefetched.Run(t.Context(), script)
		require.NoError(t, err)
		assert.Equal(t, want, string(output))
	}
}
