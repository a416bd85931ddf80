package cache

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Key returns a short name for inputs, which changes whenever one of them does.
func Key(inputs ...string) string {
	hash := sha256.New()
	for _, input := range inputs {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(input), input)
	}
	return hex.EncodeToString(hash.Sum(nil))[:12]
}
