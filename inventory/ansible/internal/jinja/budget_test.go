package jinja

import (
	"context"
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
