package config

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/distribution/reference"

	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

// maxImageName is above the longest that is valid. It spares a slow pattern the texts that aliases repeat.
const maxImageName = 1024

var errLongImageName = limit.Exceeded(maxImageName, "bytes", "write an image name like app:dev")

// isURL tells a manifest that is downloaded from one on this machine.
func isURL(manifest string) bool { return strings.Contains(manifest, "://") }

// parseHTTP returns nil for anything but an HTTP or HTTPS URL.
func parseHTTP(text string) *url.URL {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil
	}
	return parsed
}

// validateEnvironment checks what is put in the cluster once it is up.
func (c *Cluster) validateEnvironment(p *problems) {
	for i, image := range c.Images {
		if len(image) > maxImageName {
			p.add(fmt.Sprintf("images[%d]", i), "%v", errLongImageName)
		} else if _, err := reference.ParseNormalizedNamed(image); err != nil {
			p.add(fmt.Sprintf("images[%d]", i), "%q is not an image name; write one like app:dev, in lower case", image)
		}
	}
	for i, manifest := range c.Manifests {
		field := fmt.Sprintf("manifests[%d]", i)
		if manifest == "" || strings.Contains(manifest, "\n") {
			p.add(field, "is not a path or a URL; put the objects in a file, and name that")
		} else if isURL(manifest) && parseHTTP(manifest) == nil {
			p.add(field, "is not a URL that can be downloaded; start it with https:// or http://, or give a path")
		}
	}
}
