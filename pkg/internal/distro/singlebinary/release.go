package singlebinary

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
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
	Dir                        string
	Checksums, Program, Images string
	// ImageChecksums, if set, is where to look if Checksums does not list the images.
	ImageChecksums string
}

func (r Release) url(asset string) string { return release.FileURL(r.Dir + "/" + asset) }

// DefaultVersion gives a version that lacks its patch, or is zero, one that the distribution has released.
func (d *Driver) DefaultVersion(asked kubeversion.Version) kubeversion.Version {
	versions := d.Versions()
	for i := len(versions) - 1; i >= 0; i-- {
		if asked.Matches(versions[i]) {
			return versions[i]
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
	_, err = d.programSum(ctx, downloader(store, &progress.Meter{}), d.Release(distro.Platform{Version: version, Arch: arch}))
	return err
}

func downloader(store cache.Cache, meter *progress.Meter) download.Downloader {
	return download.Downloader{Cache: store, Meter: meter}
}

const orABinary = "or get the program in another way and name it with --distro-binary, or as distroBinary in the config"

// programSum also tells a release that was never made from one that cannot be reached.
func (d *Driver) programSum(ctx context.Context, files download.Downloader, published Release) (string, error) {
	sum, err := listedSum(ctx, files, published.url(published.Checksums), published.Program, published.Program)
	if status, ok := errors.AsType[*download.StatusError](err); ok && status.Code == http.StatusNotFound {
		return "", fmt.Errorf("there is no %s %s (%w); choose a --kubernetes-version that it has, such as %s, %s",
			d.Layout.Name, published.Version, status, d.choices(), orABinary)
	}
	return sum, d.undownloaded(published, err)
}

func (d *Driver) undownloaded(published Release, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s cannot be downloaded: %w\nTry again, %s", d.Layout.Name, published.Version, err, orABinary)
}

func imagesSum(ctx context.Context, files download.Downloader, published Release) (string, error) {
	sum, err := listedSum(ctx, files, published.url(published.Checksums), published.Program, published.Images)
	if err != nil && published.ImageChecksums != "" {
		return listedSum(ctx, files, published.url(published.ImageChecksums), published.Images, published.Images)
	}
	return sum, err
}

// listedSum returns an asset's checksum. It keeps a list that has the expected asset, so that later runs need no network.
func listedSum(ctx context.Context, files download.Downloader, url, expected, asset string) (string, error) {
	find := func(list, wanted string) (string, error) {
		for name, sum := range checksum.Parse(list) {
			if path.Base(name) == wanted {
				return sum, nil
			}
		}
		return "", fmt.Errorf("%s holds no SHA-256 checksum for %s", download.Shown(url), wanted)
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

// download gets the program, and the images unless the config names some.
func (d *Driver) download(ctx context.Context, published Release, p *distro.Binaries) error {
	store, err := cache.Default(d.Report)
	if err != nil {
		return err
	}
	return d.Report.Measured("Getting "+d.Layout.Name+" "+published.Version, func(meter *progress.Meter) (err error) {
		files := downloader(store, meter)
		get := func(asset string, parcel *node.Upload) (err error) {
			parcel.From, err = files.File(ctx, published.url(asset), parcel.Sum)
			return d.undownloaded(published, err)
		}
		if p.Binary.Sum, err = d.programSum(ctx, files, published); err != nil {
			return err
		}
		if err := get(published.Program, &p.Binary); err != nil || p.Images.From != "" {
			return err
		}
		if p.Images.Sum, err = imagesSum(ctx, files, published); err != nil {
			return d.undownloaded(published, err)
		}
		return get(published.Images, &p.Images)
	})
}
