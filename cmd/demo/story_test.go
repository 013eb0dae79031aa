package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/model/layout"
)

// unprotected loses the admission policy just before the add-on returns.
type unprotected struct{ *simulated }

func (u unprotected) reinstallAddon(ctx context.Context) error {
	u.world.Delete(layout.PolicyBinding())
	return u.simulated.reinstallAddon(ctx)
}

func TestStory(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		s, err := newSimulated(dir, &out, &out)
		require.NoError(t, err)
		require.NoError(t, tell(t.Context(), s, &out), &out)
		require.Contains(t, strings.Join(strings.Fields(out.String()), " "), "no NodePort answers")
		require.Contains(t, strings.Join(strings.Fields(out.String()), " "), "default/shop (load-balancer 192.0.2.7:80) from the node does not answer")
		require.Contains(t, out.String(), "Every outcome was as expected")
	})
}

func TestStoryNoticesAProxyThatCameBack(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		s, err := newSimulated(dir, &out, &out)
		require.NoError(t, err)
		require.ErrorContains(t, tell(t.Context(), unprotected{s}, &out), `not "cp1= w1= w2="`)
		require.NotContains(t, out.String(), "Every outcome was as expected")
	})
}
