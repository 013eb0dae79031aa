// Package parallel does the same work on many items at once.
package parallel

import "golang.org/x/sync/errgroup"

// ForEach works on every item, on at most limit at a time, and returns the first error. An error cancels nothing: one
// host that fails must not leave the others half done.
func ForEach[T any](limit int, items []T, work func(T) error) error {
	var group errgroup.Group
	group.SetLimit(max(1, limit))
	for _, item := range items {
		group.Go(func() error { return work(item) })
	}
	return group.Wait()
}

// Do is ForEach for work that cannot fail.
func Do[T any](limit int, items []T, work func(T)) {
	_ = ForEach(limit, items, func(item T) error {
		work(item)
		return nil
	})
}

// Map is ForEach for work with a result. The results are in the order of the items, also those that came with an error.
func Map[T, R any](limit int, items []T, work func(T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	places := make([]int, len(items))
	for i := range places {
		places[i] = i
	}
	err := ForEach(limit, places, func(i int) (err error) {
		results[i], err = work(items[i])
		return err
	})
	return results, err
}
