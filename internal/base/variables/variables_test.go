package variables

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyHarmlessValuesAreShown(t *testing.T) {
	for argument, want := range map[string]string{
		"kube_proxy_version=v1.33.3 ansible_user=ops":                    "ansible_user=ops kube_proxy_version=v1.33.3",
		"kube_proxy_mode=ipvs pw='hunter 2'":                             "kube_proxy_mode=ipvs pw=***",
		`{"kube_proxy_config": {"a": 1}, "ansible_ssh_pass": "hunter2"}`: `ansible_ssh_pass=*** {"kube_proxy_config":{"a":1}}`,
		"{kube_proxy_patches: [{token: hunter2}]}":                       "kube_proxy_patches=***",
		"kube_proxy_mode=ipvs hunter2":                                   "***",
		"{hunter2":                                                       "***",
		"@vault.yml":                                                     "@vault.yml",
	} {
		assert.Equal(t, want, Masked(argument))
		kept, withheld := Shown([]string{argument})
		assert.NotContains(t, strings.Join(kept, " "), "hunter")
		assert.Equal(t, strings.Contains(argument, "hunter"), withheld, argument)
	}
}

func TestWhatIsStoredReadsNothingOnTheOperatorsMachine(t *testing.T) {
	file := filepath.Join(t.TempDir(), "vars.yml")
	require.NoError(t, os.WriteFile(file, []byte("\ufeffkube_proxy_mode: ipvs\r\nansible_password: hunter2\r\n"), 0o600))
	kept, unstored := Stored(Inlined([]string{"kube_proxy_mode=iptables", "@" + file, "{kube_proxy_patches: [{spec: {}}]}"}))
	assert.Equal(t, []string{"kube_proxy_mode=ipvs", `{"kube_proxy_patches":[{"spec":{}}]}`}, kept)
	assert.Empty(t, unstored)
	again, _ := Stored(kept)
	assert.Equal(t, kept, again)

	for _, argument := range []string{"@" + file, `{"kube_proxy_version": "{{ lookup('env', 'X') }}"}`, "{kube_proxy_patches: [patch.yaml]}", "kube_proxy_patches=patch.yaml", "token=x"} {
		kept, unstored = Stored([]string{argument})
		assert.Empty(t, kept, argument)
		assert.Len(t, unstored, 1, argument)
		assert.Equal(t, unstored, Lacking(unstored, []string{"other=1"}), argument)
		assert.Empty(t, Lacking(unstored, []string{argument}), argument)
		assert.Empty(t, Lacking(unstored, []string{Waiver}), argument)
	}
}

func TestAPrintedCommandGetsOnlyTheVariablesThatItNeeds(t *testing.T) {
	given := []string{"kube_proxy_mode=ipvs ansible_user=ops", "{kube_proxy_patches: [{token: hunter2}]}", "@vars.yml"}
	kept, withheld := Printed(given, true)
	assert.Equal(t, []string{"ansible_user=ops", "kube_proxy_mode=ipvs", "kube_proxy_patches=***", "@vars.yml"}, kept)
	assert.False(t, withheld)
	assert.Equal(t, []string{"kube_proxy_patches"}, Blanks(kept))

	kept, withheld = Printed(given, false)
	assert.Equal(t, []string{"ansible_user=ops", "@vars.yml"}, kept)
	assert.False(t, withheld)

	kept, withheld = Printed([]string{"ansible_password=hunter2"}, true)
	assert.Empty(t, kept)
	assert.True(t, withheld)
}
