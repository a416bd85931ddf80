package protocol

import "time"

// The image cache's container, port, volume and files.
const (
	ImageCacheName = "kindlike-image-cache"
	ImageCachePort = 5000
	ImageCacheDir  = "/var/lib/kindlike-image-cache"
	// ImageCacheSettingsName holds [ImageCacheSettings]. Without it, the cache has its defaults.
	ImageCacheSettingsName = "settings.json"
	// ImageCacheUsageName holds an [ImageCacheUsage], which can be read while the cache is stopped.
	ImageCacheUsageName = "usage.json"

	ImageCacheFormatVersion       = 1
	DefaultImageCacheLimit  int64 = 20 << 30
)

// Each pull tells the image cache its own cluster's settings in these headers, so the cache keeps none.
const (
	// UpstreamHeader has one value for each URL to try, in order. The default is the registry in the ns parameter.
	UpstreamHeader = "Kindlike-Upstream"
	// CAHeader lists the certificates to trust beside the public ones, in base64 DER, separated by commas.
	CAHeader = "Kindlike-Ca"
)

// ImageCacheSettings are what all clusters share. The client writes them, and the cache reads them when it starts.
type ImageCacheSettings struct {
	FormatVersion int `json:"formatVersion"`
	// Limit is in bytes.
	Limit int64 `json:"limit"`
	// The proxies may have passwords.
	HTTPProxy  string `json:"httpProxy,omitempty"`
	HTTPSProxy string `json:"httpsProxy,omitempty"`
	NoProxy    string `json:"noProxy,omitempty"`
}

// DefaultImageCacheSettings are those of a cache without the file.
func DefaultImageCacheSettings() ImageCacheSettings {
	return ImageCacheSettings{FormatVersion: ImageCacheFormatVersion, Limit: DefaultImageCacheLimit}
}

// ImageCacheUsage is what the cache says of itself. Its version is that of the whole volume.
type ImageCacheUsage struct {
	FormatVersion int `json:"formatVersion"`
	// Size and Limit are in bytes.
	Size  int64 `json:"size"`
	Limit int64 `json:"limit"`
	// LastUsed may be an hour behind.
	LastUsed time.Time `json:"lastUsed"`
}

// RegistryURL is where containerd looks for the images whose names begin with name, such as docker.io.
func RegistryURL(name string) string {
	if name == "docker.io" {
		return "https://registry-1.docker.io"
	}
	return "https://" + name
}
