package kube

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kindlike/kindlike/pkg/internal/task/retry"
)

// ApplyUsers creates or updates an object of any kind. It keeps trying for as long as a webhook does not
// answer, and after any other refusal for patience, in which a new kind or ServiceAccount can appear.
func (c *Client) ApplyUsers(ctx context.Context, object *unstructured.Unstructured, patience time.Duration) error {
	// Under our own manager's name, a part of one of our objects would take the rest away.
	options := metav1.ApplyOptions{FieldManager: "kindlike-manifests", Force: true}
	since := time.Now()
	return Retry(ctx, func() error {
		err := c.applyObject(ctx, object, options)
		switch {
		case err == nil || ctx.Err() != nil || retry.IsCredentials(err):
		case strings.Contains(err.Error(), "failed calling webhook"):
			since = time.Now()
		case time.Since(since) > patience || hasUnknownField(err):
			return Permanent(err)
		// The user's own policies may go by objects that were applied a moment ago.
		case apierrors.IsForbidden(err):
			return retry.Transient(err)
		}
		return err
	})
}
