// Package kubeversion reads Kubernetes versions as users write them.
package kubeversion

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// OldestMinor is the oldest Kubernetes 1.x that node images are built for.
const OldestMinor = 30

// Version is a Kubernetes 1.x version.
type Version struct {
	Minor int
	// Patch is what follows the minor version, such as "3" or "0-rc.1". It is empty for "1.34".
	Patch string
}

var pattern = regexp.MustCompile(`^v?1\.(\d{1,3})(?:\.(\d+(?:[-+][-+.0-9A-Za-z]+)?))?$`)

// Parse reads "1.34.3", "v1.34.3", "v1.35.0-rc.1" or "1.34".
func Parse(text string) (Version, error) {
	match := pattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return Version{}, fmt.Errorf("%q is not a Kubernetes version; write one like 1.34.3 or 1.34", text)
	}
	minor, err := strconv.Atoi(match[1])
	return Version{Minor: minor, Patch: match[2]}, err
}

// Bare is the version without the "v" that String gives it.
func (v Version) Bare() string {
	return strings.TrimSuffix(fmt.Sprintf("1.%d.%s", v.Minor, v.Patch), ".")
}

func (v Version) String() string { return "v" + v.Bare() }

// Matches reports whether a version that was asked for, which may lack its patch or be zero, is met by another.
func (v Version) Matches(actual Version) bool {
	return v.Minor == 0 || v == actual || v == Version{Minor: actual.Minor}
}
