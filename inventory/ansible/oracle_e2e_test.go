//go:build e2e

package ansible

import "testing"

func TestManyRandomInventoriesMatchAnsible(t *testing.T) { compareRandomInventories(t, 200) }
