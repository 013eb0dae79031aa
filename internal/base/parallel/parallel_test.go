package parallel

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEveryItemIsWorkedOnWithinTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, failure := time.Now(), errors.New("the first fails")
		var done atomic.Int32
		err := ForEach(2, []error{failure, nil, nil, nil, nil}, func(result error) error {
			time.Sleep(time.Second)
			done.Add(1)
			return result
		})
		assert.ErrorIs(t, err, failure)
		assert.EqualValues(t, 5, done.Load())
		assert.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestResultsKeepTheOrderOfTheItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results, err := Map(3, []time.Duration{3, 1, 2}, func(wait time.Duration) (string, error) {
			time.Sleep(wait)
			return wait.String(), nil
		})
		assert.NoError(t, err)
		assert.Equal(t, []string{"3ns", "1ns", "2ns"}, results)
	})
}
