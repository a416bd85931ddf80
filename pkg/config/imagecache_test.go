package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestImageCacheSizes(t *testing.T) {
	for size, want := range map[string]int64{
		"20Gi": 20 << 30, "1.5Gi": 3 << 29, "500M": 500e6, "999999Ti": 999999 << 40,
		"20": 0, "500m": 0, "20GB": 0, "0Gi": 0, "-1Gi": 0, "1e999999999": 0,
	} {
		c := &Cluster{ImageCache: true, ImageCacheSize: size}
		if err := c.Validate(); c.ImageCacheBytes() != want || (err == nil) != (want > 0) {
			t.Errorf("%s is %d bytes, and %v", size, c.ImageCacheBytes(), err)
		}
	}
}

func TestPullSettingsThatCannotWorkAreRefused(t *testing.T) {
	mounted := []Node{{ExtraMounts: []Mount{{HostPath: "/a", ContainerPath: "/etc/containerd/config.toml"}}}}
	for want, c := range map[string]*Cluster{
		"imageCache: is only for the provider docker": {ImageCache: true, Provider: SSHProvider},
		"imageCache: cannot be applied":               {ImageCache: true, Distro: K3s, DistroContainerd: EmbeddedContainerd},
		"tells containerd of the image cache":         {ImageCache: true, Nodes: mounted},
		"the image cache is off":                      {ImageCacheSize: "1Gi"},
		"trustedCAs[1]: is empty":                     {TrustedCAs: []string{"ca.pem", ""}},
	} {
		if err := c.Validate(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
