// Package format reads the JSON that kindlike stores. Every such document has a formatVersion.
package format

import (
	"encoding/json"
	"errors"
	"fmt"
)

// TooNewError is a document that a later kindlike wrote.
type TooNewError struct {
	What            string
	Version, Newest int
}

func (e *TooNewError) Error() string {
	return fmt.Sprintf("%s was made by a newer kindlike: it has format version %d, and this kindlike knows up to %d; "+
		"upgrade kindlike", e.What, e.Version, e.Newest)
}

// IsTooNew reports whether err wraps a [*TooNewError].
func IsTooNew(err error) bool {
	_, ok := errors.AsType[*TooNewError](err)
	return ok
}

// Decode reads a document of any version up to newest. Errors begin with what, which names the document.
func Decode[T any](what string, data []byte, newest int) (T, error) {
	var document T
	// The version is read alone first, since a newer format may give other fields other types.
	var header struct {
		FormatVersion int `json:"formatVersion"`
	}
	if json.Unmarshal(data, &header) == nil && header.FormatVersion > newest {
		return document, &TooNewError{What: what, Version: header.FormatVersion, Newest: newest}
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return document, fmt.Errorf("%s is damaged: %w", what, err)
	}
	return document, nil
}
