//go:build linux

// Package imagecache is a pull-through cache for any registry, which containerd uses as a mirror (cache-images).
//
// Clusters with different credentials and CAs share it, so it gives a pull nothing that the pull could not get itself:
//
//   - The registry resolves every name, with the pull's own credentials and CAs. Only while the registry is down does
//     an earlier answer count, and only one that the same credentials and CAs would have got.
//   - Content goes to the credentials that have had it before, and to those for which the registry that sent it
//     confirms it. What was had with no credentials goes to all.
//
// It refuses whatever it cannot serve, and containerd then asks the registry itself.
package imagecache

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

// maxHeaderBytes has room for a cluster's CAs and those of one registry.
const maxHeaderBytes = 4 << 20

// Run serves the cache in its container.
func Run([]string) error {
	settings := protocol.DefaultImageCacheSettings()
	if err := readJSON(filepath.Join(protocol.ImageCacheDir, protocol.ImageCacheSettingsName), &settings); err != nil {
		return err
	}
	if err := errors.Join(checkFormat(settings.FormatVersion), useProxy(settings)); err != nil {
		return err
	}
	cache, err := Open(protocol.ImageCacheDir, settings.Limit)
	if err != nil {
		return err
	}
	server := http.Server{
		Addr: fmt.Sprint(":", protocol.ImageCachePort), Handler: cache,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
	}
	log.Printf("keeping up to %d MiB", settings.Limit>>20)
	return server.ListenAndServe()
}

// useProxy replaces any variables that the engine has put in the container.
func useProxy(settings protocol.ImageCacheSettings) error {
	os.Clearenv()
	return errors.Join(os.Setenv("HTTP_PROXY", settings.HTTPProxy), os.Setenv("HTTPS_PROXY", settings.HTTPSProxy),
		os.Setenv("NO_PROXY", settings.NoProxy))
}

func checkFormat(version int) error {
	if version > protocol.ImageCacheFormatVersion {
		return fmt.Errorf("the cache has format version %d, from a newer kindlike; "+
			"upgrade kindlike, or delete the cache", version)
	}
	return nil
}
