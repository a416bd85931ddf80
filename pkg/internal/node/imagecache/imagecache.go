// Package imagecache has the names by which users and nodes know the image cache.
package imagecache

import (
	"fmt"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

const (
	// Name is that of the cache's container and volume.
	Name = protocol.ImageCacheName
	// Hostname ends in a dot, so that no search domain leads pulls to another machine while the cache is down.
	Hostname = Name + "."
)

// Address is where nodes reach the cache.
func Address() string { return fmt.Sprint(Hostname, ":", protocol.ImageCachePort) }
