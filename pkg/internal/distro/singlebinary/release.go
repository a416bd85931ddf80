package singlebinary

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle/release"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// Release is one version of a distribution for one architecture, as upstream publishes it.
type Release struct {
	Version string
	// Dir is the host and path of the assets, and the rest are their names.
	Dir                       string
	Checksums, Binary, Images string
	// ImageChecksums, if set, is where to look if Checksums does not list the images.
	ImageChecksums string
}

func (r Release) url(asset string) string { return release.FileURL(r.Dir + "/" + asset) }

// DefaultVersion gives a version that lacks its patch, or is zero, one that the distribution has released.
func (d *Driver) DefaultVersion(asked kubeversion.Version) kubeversion.Version {
	for _, version := range slices.Backward(d.Versions()) {
		if asked.Matches(version) {
			return version
		}
	}
	return asked
}

// choices lists the default versions that the cluster's settings allow.
func (d *Driver) choices() string {
	var texts []string
	for _, version := range d.Versions() {
		if d.CheckVersion(version) == nil {
			texts = append(texts, version.Bare())
		}
	}
	return strings.Join(texts, ", ")
}

// CheckRelease fetches only a release's checksums.
func (d *Driver) CheckRelease(ctx context.Context, version kubeversion.Version, arch string) error {
	if err := d.checkUsable(version); err != nil {
		return err
	}
	store, err := cache.Default(d.Report)
	if err != nil {
		return err
	}
	files := download.Downloader{Cache: store, Meter: &progress.Meter{}}
	_, err = d.binarySum(ctx, files, d.Release(distro.Platform{Version: version, Arch: arch}))
	return err
}

const orABinary = "or get the binary in another way and name it with --distro-binary, or as distroBinary in the config"

// binarySum also tells a release that was never made from one that cannot be reached.
func (d *Driver) binarySum(ctx context.Context, files download.Downloader, published Release) (string, error) {
	sum, err := listedSum(ctx, files, published.url(published.Checksums), published.Binary, published.Binary)
	if status, ok := errors.AsType[*download.StatusError](err); ok && status.Code == http.StatusNotFound {
		return "", fmt.Errorf("there is no %s %s (%w); choose a --kubernetes-version that it has, such as %s, %s",
			d.Layout.Name, published.Version, status, d.choices(), orABinary)
	}
	return sum, d.downloadError(published, err)
}

func (d *Driver) downloadError(published Release, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s cannot be downloaded: %w\nTry again, %s", d.Layout.Name, published.Version, err, orABinary)
}

func imagesSum(ctx context.Context, files download.Downloader, published Release) (string, error) {
	sum, err := listedSum(ctx, files, published.url(published.Checksums), published.Binary, published.Images)
	if err != nil && published.ImageChecksums != "" {
		return listedSum(ctx, files, published.url(published.ImageChecksums), published.Images, published.Images)
	}
	return sum, err
}

// listedSum returns an asset's checksum. It caches a list that has the expected asset, so later runs need no network.
func listedSum(ctx context.Context, files download.Downloader, url, expected, asset string) (string, error) {
	find := func(list, asset string) (string, error) {
		for name, sum := range checksum.Parse(list) {
			if path.Base(name) == asset {
				return sum, nil
			}
		}
		return "", fmt.Errorf("%s holds no SHA-256 checksum for %s", download.Shown(url), asset)
	}
	kept, err := files.Cache.Resume(ctx, "downloads/checksums-"+cache.Key(url), func(partial string) error {
		list, err := files.Text(ctx, url)
		if err != nil {
			return err
		}
		if _, err := find(list, expected); err != nil {
			return err
		}
		return os.WriteFile(partial, []byte(list), 0o644)
	})
	if err != nil {
		return "", err
	}
	list, err := os.ReadFile(kept)
	if err != nil {
		return "", err
	}
	return find(string(list), asset)
}

// download gets the binary, and the images unless the config names some.
func (d *Driver) download(ctx context.Context, published Release, into *distro.Binaries) error {
	store, err := cache.Default(d.Report)
	if err != nil {
		return err
	}
	return d.Report.Measured("Getting "+d.Layout.Name+" "+published.Version, func(meter *progress.Meter) (err error) {
		files := download.Downloader{Cache: store, Meter: meter}
		get := func(asset string, upload *node.Upload) (err error) {
			upload.From, err = files.File(ctx, published.url(asset), upload.Sum)
			return d.downloadError(published, err)
		}
		into.Binary.Sum, err = d.binarySum(ctx, files, published)
		if err != nil {
			return err
		}
		if err := get(published.Binary, &into.Binary); err != nil || into.Images.From != "" {
			return err
		}
		into.Images.Sum, err = imagesSum(ctx, files, published)
		if err != nil {
			return d.downloadError(published, err)
		}
		return get(published.Images, &into.Images)
	})
}
