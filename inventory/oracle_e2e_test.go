//go:build e2e

package inventory

import "testing"

func TestManyRandomInventoriesMatchAnsible(t *testing.T) { compareRandomInventories(t, 200) }
