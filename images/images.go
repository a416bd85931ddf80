// Package images holds the files that go into nodes. It is exported only because go:embed
// cannot reach outside a package's directory; it is not part of kindlike's public API.
package images

import "embed"

// Files is this directory.
//
//go:embed addons agent base build distro host manifests node parts prebuilt services
var Files embed.FS
