package kube

import (
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// Watchable is a typed client for one kind of object.
type Watchable interface {
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Named selects one object.
func Named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// OnNode selects the pods of one node.
func OnNode(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}
}

// Await watches the selected objects until check accepts them. Until then check says
// what is wrong, which becomes part of the error if ctx ends first. Those that exist
// arrive one by one, so check must not accept a part of them by mistake.
func Await[T metav1.Object](ctx context.Context, from Watchable, opts metav1.ListOptions, check func([]T) error) error {
	// "0" starts with the objects that exist, from the server's cache. An unset version
	// would first wait for that cache to catch up with etcd.
	opts.ResourceVersion = "0"
	var verdict error
	err := Retry(ctx, func() error {
		events, err := from.Watch(ctx, opts)
		if err != nil {
			if ctx.Err() == nil {
				verdict = nil
			}
			return err
		}
		defer events.Stop()
		return follow(ctx, events, func(objects []T) error {
			verdict = check(objects)
			return verdict
		})
	})
	if err != nil && verdict != nil && ctx.Err() != nil {
		return retry.GaveUp(ctx, verdict)
	}
	return err
}

// follow checks the objects after each event, until check accepts them or fails for good.
func follow[T metav1.Object](ctx context.Context, events watch.Interface, check func([]T) error) error {
	if verdict := check(nil); verdict != nil {
		progress.Waiting(ctx, verdict)
	}
	objects := map[string]T{}
	for event := range events.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		key := object.GetNamespace() + "/" + object.GetName()
		objects[key] = object
		if event.Type == watch.Deleted {
			delete(objects, key)
		}
		verdict := check(slices.Collect(maps.Values(objects)))
		if verdict == nil || retry.IsPermanent(verdict) {
			return verdict
		}
		progress.Waiting(ctx, verdict)
	}
	return errors.New("the API server ended the watch")
}
