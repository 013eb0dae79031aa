package jinja

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// slowTemplates stay within every limit on size, and would each take minutes.
func slowTemplates() map[string]string {
	return map[string]string{
		"many slow matches": `{{ (('a'*17+'!b')*20000)|regex_findall('(a+)+c|b') }}`,
		"a quadratic merge": `{{ {'k': range(50000)} | combine({'k': range(50000, 100000)}, list_merge='append_rp') }}`,
		"picking from text": `{% set big = 'a'*1000000 %}{% for i in range(50000) %}{% set c = big[0] %}{% endfor %}`,
	}
}

func TestSlowTemplatesRunOutOfTime(t *testing.T) {
	for name, template := range slowTemplates() {
		_, err := renderWithin(NewBudget(t.Context(), 50*time.Millisecond), template)
		assert.ErrorContains(t, err, "take more than 50ms in all", name)
	}
}

func TestSlowTemplatesHearASignal(t *testing.T) {
	for name, template := range slowTemplates() {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		_, err := renderWithin(NewBudget(ctx, time.Hour), template)
		assert.ErrorIs(t, err, context.Canceled, name)
	}
}

func TestTimeAddsUpOverHostsUnlessItIsRefunded(t *testing.T) {
	budget := NewBudget(t.Context(), time.Hour)
	budget.timeSpent.Add(int64(61 * time.Minute))
	_, err := renderWithin(budget, "{{ 1 }}")
	require.ErrorContains(t, err, "in all")

	budget.Refund(time.Now().Add(-30 * time.Minute))
	_, err = renderWithin(budget, "{{ 1 }}")
	require.NoError(t, err)
}

func TestOverlappingMatchesAreChargedAsTheyAreMade(t *testing.T) {
	const most = 300 << 20
	for _, template := range []string{
		`{{ ('a'*30000)|regex_findall('(?=(.*))') }}`,
		`{{ ('a'*3000)|regex_replace('(?=(.)*)', '') }}`,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		// With all the time that it needs, so that only the count of steps can stop it, however slow the machine.
		_, err := renderWithin(NewBudget(t.Context(), time.Hour), template)
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, "steps", template)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(most), template)
	}
}

// Nothing hears a signal within one such call, so none may be quadratic. If one is, it takes minutes and spends the budget.
func TestOneCallOnLargeTextIsQuick(t *testing.T) {
	_, err := renderWithin(NewBudget(t.Context(), MaxTime), `{{ ('a'*1000000).strip('é'*500000 ~ 'a') }}{{ ('é'*500000).strip('è'*500000 ~ 'é') }}`)
	require.NoError(t, err)

	_, err = render(`{{ 'a' is match('[('*200000) }}`)
	require.ErrorContains(t, err, "not valid")
}
