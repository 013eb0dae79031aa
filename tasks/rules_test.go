package tasks

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kpmigrate/kpmigrate/internal/host/netfilter"
	"github.com/kpmigrate/kpmigrate/internal/reach/remote"
)

func TestCleanWaitsForTheSecondIPFamily(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		synced := time.Now().Add(20 * time.Second)
		host := remote.RunnerFunc(func(context.Context, string) ([]byte, error) {
			survey := []string{"nf kernel 6.1", "tool perl host", "tool iptables-nft host"}
			if time.Now().Before(synced) {
				survey = append(survey, "chain ip6tables-nft nat KUBE-SERVICES 1 1", "chain ip6tables-nft nat KUBE-NODEPORTS 1 0",
					"rule ip6tables-nft nat -A KUBE-SERVICES -j KUBE-NODEPORTS")
			}
			return []byte(strings.Join(survey, "\nnf ")), nil
		})
		clean := Clean{Scope: netfilter.Scope{Keep: "ipvs"}}
		_, err := clean.Apply(t.Context(), &Env{Host: host, Timeout: time.Second})
		require.ErrorContains(t, err, "still holds the old mode's rules")
		_, err = clean.Apply(t.Context(), &Env{Host: host, Timeout: time.Minute})
		require.NoError(t, err)
	})
}
