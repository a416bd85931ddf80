package containerdconfig

import (
	"github.com/kindlike/kindlike/pkg/internal/input/patch"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// Redacted returns a config without the registries' credentials that patches have put in it.
func Redacted(config []byte) string {
	const hidden = "# " + secret.Placeholder + "\n"
	document, err := patch.ParseTOML(string(config))
	if err != nil {
		return hidden
	}
	marked, found := secret.Mark(document)
	if len(found) == 0 {
		return string(config)
	}
	shown, err := patch.FormatTOML(marked.(patch.Object))
	if err != nil {
		return hidden
	}
	return string(shown)
}
