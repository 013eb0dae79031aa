// Package memo remembers results.
package memo

import "sync"

// Map computes a value once for each key. Its zero value is ready, and safe for concurrent use.
type Map[V any] struct{ results sync.Map }

// Try returns the key's result. A failure is remembered too.
func (m *Map[V]) Try(key string, compute func() (V, error)) (V, error) {
	result, found := m.results.Load(key)
	if !found {
		result, _ = m.results.LoadOrStore(key, sync.OnceValues(compute))
	}
	return result.(func() (V, error))()
}

// Get is Try for what cannot fail.
func (m *Map[V]) Get(key string, compute func() V) V {
	value, _ := m.Try(key, func() (V, error) { return compute(), nil })
	return value
}
