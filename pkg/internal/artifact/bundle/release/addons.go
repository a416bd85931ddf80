package release

import (
	"context"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/artifact/imagearchive"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// gatewayAPI has the files at the release's tag.
const gatewayAPI = "raw.githubusercontent.com/kubernetes-sigs/gateway-api/" + bundle.GatewayAPIVersion + "/"

// AddonKey changes whenever the list of what is downloaded does.
func (*Source) AddonKey(name config.Addon) string { return bundle.AddonKey(name) }

// FillAddon downloads an add-on into an empty directory.
func (s *Source) FillAddon(ctx context.Context, name config.Addon, dir string) error {
	addon := bundle.BeginAddon(dir, name, s.arch)
	return s.cache.Report.Measured("Downloading the add-on "+string(name), func(meter *progress.Meter) error {
		files := download.Downloader{Cache: s.cache, Meter: meter}
		image, err := pull(ctx, files, addon.Image, s.arch)
		if err != nil {
			return err
		}
		if err := imagearchive.Save(addon.ImagePath(), addon.Image, image); err != nil {
			return err
		}
		return addon.Seal(func(file bundle.CRDFile) (string, error) {
			return files.File(ctx, FileURL(gatewayAPI+file.Path), file.SHA256)
		})
	})
}
