package bundle

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
)

// The versions of the add-ons' parts. Files in images/addons go with the first and the last.
const (
	MetricsServerVersion = "v0.8.1"
	TraefikVersion       = "v3.7.1"
	GatewayAPIVersion    = "v1.6.3"
)

// OldestAddonMinor is the oldest Kubernetes 1.x that metrics-server supports, and that takes the Gateway API's rules.
const OldestAddonMinor = 31

// AddonImages has the names under which the add-ons' images are published.
var AddonImages = map[config.Addon]string{
	config.Metrics: "registry.k8s.io/metrics-server/metrics-server:" + MetricsServerVersion,
	config.Ingress: "docker.io/library/traefik:" + TraefikVersion,
}

// CRDFile is a file of the Gateway API's repository, which is also its Go module.
type CRDFile struct{ Path, SHA256 string }

// CRDFiles returns the files with the CustomResourceDefinitions that an add-on needs.
func CRDFiles(name config.Addon) (files []CRDFile) {
	if name != config.Ingress {
		return nil
	}
	sums := checksum.Parse(string(embedded.Read("addons/gateway-api.sha256")))
	for _, path := range slices.Sorted(maps.Keys(sums)) {
		files = append(files, CRDFile{Path: path, SHA256: sums[path]})
	}
	return files
}

// AddonKey changes whenever one of an add-on's versions does.
func AddonKey(name config.Addon) string {
	return cache.Key(fmt.Sprint(addonFormat, AddonImages[name], CRDFiles(name)))
}

func (f CRDFile) read(local string) ([]byte, error) {
	data, err := os.ReadFile(local)
	if err == nil && fmt.Sprintf("%x", sha256.Sum256(data)) != f.SHA256 {
		err = fmt.Errorf("%s is not as the Gateway API %s has it; delete it, and try again", local, GatewayAPIVersion)
	}
	return data, err
}
