// Package parallel works on the items of a slice at once.
package parallel

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
)

// Limit is how many items are worked on at once. It keeps a large cluster from flooding its engine with requests.
const Limit = 32

// Map lets every call finish, and returns the results in the order of the items.
func Map[T, R any](items []T, do func(T) R) []R {
	results := make([]R, len(items))
	var calls errgroup.Group
	calls.SetLimit(Limit)
	for i, item := range items {
		calls.Go(func() error {
			results[i] = do(item)
			return nil
		})
	}
	_ = calls.Wait()
	return results
}

// Each lets every call finish, and returns all their errors.
func Each[T any](items []T, do func(T) error) error { return errors.Join(Map(items, do)...) }

// UntilError cancels the other calls when one fails, and returns that error once they have all ended.
func UntilError[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	return Limited(ctx, Limit, items, do)
}

// Limited is [UntilError] with another limit, for work that is bound by the processors or the network.
func Limited[T any](ctx context.Context, limit int, items []T, do func(context.Context, T) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(limit)
	for _, item := range items {
		calls.Go(func() error { return do(ctx, item) })
	}
	return calls.Wait()
}
