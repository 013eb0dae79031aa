package rota

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryNodeHasItsTurnOnEverySchedule(t *testing.T) {
	for _, size := range []int{1, 4, 46, 47, 48, 1000} {
		var class []string
		for i := range size {
			class = append(class, fmt.Sprint("n", i))
		}
		for name, step := range map[string]int{"every quarter of an hour": 1, "hourly": 4, "daily": 96, "weekly": 672} {
			seen := map[string]bool{}
			for run := range turns {
				sample := Rota{classes: [][]string{class}, turn: run * step % turns}.Sample()
				assert.NotEmpty(t, sample)
				assert.LessOrEqual(t, len(sample), 1+size/turns)
				maps.Copy(seen, sample)
			}
			assert.Len(t, seen, size, name)
		}
	}
}
