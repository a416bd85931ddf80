package config

import (
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// cacheSizePattern leaves out the quantities that are surely slips, such as 20 bytes or 500m.
var cacheSizePattern = regexp.MustCompile(`^[1-9]\d{0,5}(\.\d{1,3})?[MGT]i?$`)

// ImageCacheBytes returns ImageCacheSize in bytes, or 0 if that is unset or not valid.
func (c *Cluster) ImageCacheBytes() int64 {
	if !cacheSizePattern.MatchString(c.ImageCacheSize) {
		return 0
	}
	size := resource.MustParse(c.ImageCacheSize)
	return size.Value()
}

func (c *Cluster) validatePulls(p *problems) {
	switch {
	case c.ImageCacheSize == "":
	case c.ImageCacheBytes() == 0:
		p.add("imageCacheSize", "%.40q is not a size; write one like 500Mi or 20Gi", c.ImageCacheSize)
	case !c.ImageCache:
		p.add("imageCacheSize", "is set, and the image cache is off; set 'imageCache: true', or remove the size")
	}
	for i, entry := range c.TrustedCAs {
		if entry == "" {
			p.add(fmt.Sprintf("trustedCAs[%d]", i), "is empty; name a file of certificates in PEM or DER")
		}
	}
}
