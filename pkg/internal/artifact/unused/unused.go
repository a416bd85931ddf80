// Package unused describes what can be removed to free space. Each owner of such things finds its own.
package unused

import "context"

// Kind says what sort of thing an Item is.
type Kind string

// The kinds. Package cluster publishes them under the same values.
const (
	Image      Kind = "image"
	Cached     Kind = "cache"
	Container  Kind = "container"
	Network    Kind = "network"
	ImageCache Kind = "image-cache"
)

// Item is one thing that nothing uses.
type Item struct {
	Kind Kind
	Name string
	// Size is in bytes, or 0 where it is not known.
	Size   int64
	Remove func(context.Context) error
}
