package patch

import (
	"fmt"

	"github.com/BurntSushi/toml"
)

// ParseTOML reads a TOML document.
func ParseTOML(text string) (Object, error) {
	var parsed Object
	_, err := toml.Decode(text, &parsed)
	if err == nil {
		parsed, err = Convert[Object](parsed)
	}
	if err != nil {
		return nil, fmt.Errorf("invalid TOML: %w", err)
	}
	return parsed, nil
}

// FormatTOML writes a TOML document.
func FormatTOML(document Object) ([]byte, error) { return toml.Marshal(document) }
