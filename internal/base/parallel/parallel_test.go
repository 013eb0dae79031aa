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
