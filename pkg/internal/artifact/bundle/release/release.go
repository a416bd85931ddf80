// Package release fills bundles with upstream's published binaries and images.
// It needs nothing on the client but a network.
package release

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/cache"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/input/checksum"
	"github.com/kindlike/kindlike/pkg/internal/kube/kubeversion"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

const (
	// Name is what users call this source.
	Name = "release"
	// FileMirrorVariable names a URL under which files are found as <host>/<path>.
	FileMirrorVariable = "KINDLIKE_FILE_MIRROR"
	// RegistryMirrorVariable names a registry in which images are found as <registry>/<repository>.
	RegistryMirrorVariable = "KINDLIKE_REGISTRY_MIRROR"

	parallelDownloads = 4
)

// ErrUnreachable means that no answer at all came from upstream.
var ErrUnreachable = errors.New("upstream cannot be reached")

// Source is one version of Kubernetes, as upstream publishes it.
type Source struct {
	version kubeversion.Version
	arch    string
	cache   cache.Cache
}

// New returns the source for a version. The zero version is the default one.
func New(version kubeversion.Version, arch string, c cache.Cache) (*Source, error) {
	version.Minor = cmp.Or(version.Minor, defaultMinor)
	version.Patch = cmp.Or(version.Patch, catalog[version.Minor].patch)
	if version.Patch == "" {
		const unknown = "this kindlike does not know the patch releases of Kubernetes"
		return nil, fmt.Errorf("%s %s; give one, such as %[2]s.0", unknown, version.Bare())
	}
	return &Source{version: version, arch: arch, cache: c}, nil
}

// Name returns [Name].
func (s *Source) Name() string { return Name }

// Version is the Kubernetes version that the source provides.
func (s *Source) Version() kubeversion.Version { return s.version }

// Key changes whenever the list of what is downloaded does.
func (s *Source) Key() string {
	return cache.Key(fmt.Sprint(bundle.FormatVersion, assets(s.version, s.arch), s.images(), debianImage))
}

// Images returns the names of the bundle's images.
func (s *Source) Images() (bundle.Images, error) { return s.images(), nil }

func (s *Source) images() bundle.Images {
	tags := catalog[catalogMinor(s.version)]
	return bundle.UpstreamImages(s.version, tags.etcd, tags.coreDNS, tags.pause)
}

// FileURL is where a published file is found, by way of the mirror if one is set.
func FileURL(hostAndPath string) string {
	if mirror := os.Getenv(FileMirrorVariable); mirror != "" {
		return strings.TrimSuffix(mirror, "/") + "/" + hostAndPath
	}
	return "https://" + hostAndPath
}

// Check makes sure that upstream answers, and has the version.
func (s *Source) Check(ctx context.Context) error { return s.check(ctx, download.Unknown) }

// Probe is Check for a caller that has another source. It gives up within seconds on a machine that is offline.
func (s *Source) Probe(ctx context.Context) error { return s.check(ctx, download.Probing) }

func (s *Source) check(ctx context.Context, connectivity download.Connectivity) error {
	if mirror := os.Getenv(FileMirrorVariable); mirror != "" {
		if parsed, err := url.Parse(mirror); err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") {
			shown := withoutCredentials(mirror)
			return fmt.Errorf("%s=%s is not a URL; start it with https:// or http://", FileMirrorVariable, shown)
		}
	}
	_, err := download.Downloader{Cache: s.cache, Connectivity: connectivity}.Text(ctx, s.probeURL())
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if status, ok := errors.AsType[*download.StatusError](err); ok && status.Code == http.StatusNotFound {
		const releases = "https://kubernetes.io/releases/"
		return fmt.Errorf("there is no release of Kubernetes %s for %s (%w); see %s", s.version, s.arch, err, releases)
	}
	// A filter that takes the connection, and then hangs up or speaks no TLS, is no answer either.
	_, answered := errors.AsType[*download.StatusError](err)
	if cause, failed := errors.AsType[*url.Error](err); failed && !answered {
		s.cache.Mark(s.unreachableMark())
		return fmt.Errorf("%w: %w", ErrUnreachable, cause)
	}
	return err
}

func withoutCredentials(address string) string {
	public, _ := secret.SplitURL(address)
	return public
}

// RecentlyUnreachable returns ErrUnreachable if Check has done so within the last day.
func (s *Source) RecentlyUnreachable() error {
	if when := s.cache.Marked(s.unreachableMark()); time.Since(when) < 24*time.Hour {
		return fmt.Errorf("%w (as of %s; '--source release' tries again)", ErrUnreachable, when.Format(time.DateTime))
	}
	return nil
}

func (s *Source) probeURL() string {
	return FileURL(kubernetesBinary(s.version, s.arch, "kubeadm").sumsURL)
}

func (s *Source) unreachableMark() string { return "unreachable/" + cache.Key(s.probeURL()) }

type job func(context.Context) error

// Fill downloads a bundle into an empty directory.
func (s *Source) Fill(ctx context.Context, dir string) error {
	b, err := bundle.Begin(dir, s.version, s.arch, s.images())
	if err != nil {
		return err
	}
	return s.cache.Report.Measured("Downloading Kubernetes "+s.version.String(), func(meter *progress.Meter) error {
		files := download.Downloader{Cache: s.cache, Meter: meter, Connectivity: download.Online}
		var jobs []job
		for _, a := range assets(s.version, s.arch) {
			jobs = append(jobs, func(ctx context.Context) error { return fetchAsset(ctx, files, a, b) })
		}
		for _, role := range bundle.Roles {
			jobs = append(jobs, func(ctx context.Context) error { return fetchImage(ctx, files, role, b) })
		}
		jobs = append(jobs, func(ctx context.Context) error { return fetchRootFS(ctx, files, b) })
		run := func(ctx context.Context, fetch job) error { return fetch(ctx) }
		if err := parallel.Limited(ctx, parallelDownloads, jobs, run); err != nil {
			return err
		}
		return b.Seal()
	})
}

func fetchAsset(ctx context.Context, files download.Downloader, a asset, b *bundle.Bundle) error {
	sums, err := files.Text(ctx, FileURL(a.sumsURL))
	if err != nil {
		return err
	}
	sum, err := checksum.Find(sums, path.Base(a.url))
	if err != nil {
		return fmt.Errorf("%s: %w", download.Shown(FileURL(a.sumsURL)), err)
	}
	local, err := files.File(ctx, FileURL(a.url), sum)
	if err != nil {
		return err
	}
	if a.file != "" {
		return b.Copy(a.file, local)
	}
	packed, err := os.Open(local)
	if err != nil {
		return err
	}
	defer packed.Close()
	archive, err := gzip.NewReader(packed)
	if err == nil {
		err = b.Unpack(archive, a.entries)
	}
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", download.Shown(FileURL(a.url)), err)
	}
	return nil
}
