package cmd

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kindlike/kindlike/pkg/config"
)

// pullFlags say how a cluster gets its images. They add to a config file.
type pullFlags struct {
	imageCache     bool
	imageCacheSize string
	trustedCAs     []string
}

func (f *pullFlags) addTo(c *cobra.Command) {
	c.Flags().BoolVar(&f.imageCache, "image-cache", false,
		"pull images through the cache that the engine's clusters share")
	c.Flags().StringVar(&f.imageCacheSize, "image-cache-size", "",
		"use the image cache, and set its limit to a `SIZE` such as 50Gi (20Gi for a new cache)")
	addTrustedCAFlag(c, &f.trustedCAs, "nodes and downloads")
}

func addTrustedCAFlag(c *cobra.Command, files *[]string, who string) {
	c.Flags().StringArrayVar(files, "trusted-ca", nil,
		"a `FILE` of CA certificates, in PEM or DER, for "+who+" to trust; repeatable")
}

func (f *pullFlags) applyTo(desired *config.Cluster) {
	desired.ImageCache = desired.ImageCache || f.imageCache || f.imageCacheSize != ""
	desired.ImageCacheSize = cmp.Or(f.imageCacheSize, desired.ImageCacheSize)
	desired.TrustedCAs = slices.Concat(desired.TrustedCAs, f.trustedCAs)
}
