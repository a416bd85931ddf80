// Package checksum computes SHA-256 sums, and reads them in the forms that projects publish.
package checksum

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// OfFile returns a file's SHA-256 in hexadecimal.
func OfFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

var sumLine = regexp.MustCompile(`^([0-9a-fA-F]{64})(?:\s+\*?(?:\./)?(.+))?$`)

// Parse reads the output of sha256sum into a map from file name to sum. A sum that stands
// alone has the name "". Other lines, such as those of a PGP signature, are skipped.
func Parse(text string) map[string]string {
	sums := map[string]string{}
	for line := range strings.Lines(text) {
		if match := sumLine.FindStringSubmatch(strings.TrimSpace(line)); match != nil {
			sums[match[2]] = strings.ToLower(match[1])
		}
	}
	return sums
}

// Find returns the sum that a published checksum file gives for name.
func Find(text, name string) (string, error) {
	sums := Parse(text)
	for _, key := range []string{name, ""} {
		if sum, ok := sums[key]; ok {
			return sum, nil
		}
	}
	return "", fmt.Errorf("the file has no SHA-256 checksum for %s", name)
}
