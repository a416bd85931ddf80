// Package images holds the files that go into nodes. It is exported only because go:embed
// cannot reach outside a package's directory; it is not part of kindlike's public API.
package images

import "embed"

// Files is this directory, without the agent's tests. A pattern cannot exclude, so those for the agent
// match the Go files whose names do not end in "st.go".
//
//go:embed agent/agent.mod agent/agent.sum agent/main.go agent/*/*[^t].go agent/*/*[^s]t.go agent/*/*/*[^t].go
//go:embed base build distro host manifests node parts prebuilt services
var Files embed.FS
