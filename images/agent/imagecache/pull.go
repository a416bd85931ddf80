//go:build linux

package imagecache

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/kindlike/kindlike/images/agent/protocol"
)

const (
	manifests = "manifests"
	// loginRounds slow down guesses at a password from the cache's disk. Each request pays a few milliseconds.
	loginRounds = 10_000
)

var (
	routePattern  = regexp.MustCompile(`^/v2/((?:[a-z0-9][\w.-]*/)+)(manifests|blobs)/(\w[\w.-]*|sha256:[0-9a-f]{64})$`)
	digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
)

// login stands for a user and password on disk.
type login string

const anonymous login = ""

// pull is one request of containerd's.
type pull struct {
	// kind is "manifests" or "blobs", and reference a tag or a digest.
	repository, kind, reference string
	sources                     []source
	trust                       *trust
	login                       login
	user, password              string
}

// source is a registry, or a mirror of one.
type source struct {
	// base ends in /v2. query names the registry that a mirror stands for.
	base, query string
}

func (s source) String() string { return s.base + s.query }

func (c *Cache) parse(r *http.Request) (p pull, err error) {
	route := routePattern.FindStringSubmatch(r.URL.Path)
	if route == nil || (r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return p, &failure{status: http.StatusNotFound, reason: "only manifests and blobs can be pulled"}
	}
	p.repository, p.kind, p.reference = strings.TrimSuffix(route[1], "/"), route[2], route[3]
	// containerd asks for a blob's header only after it has found no manifest.
	if p.kind != manifests && (r.Method == http.MethodHead || !digestPattern.MatchString(p.reference)) {
		return p, &failure{status: http.StatusNotFound, reason: "a blob can only be fetched, by its digest"}
	}
	p.sources, err = sourcesOf(r.URL.Query().Get("ns"), r.Header.Values(protocol.UpstreamHeader))
	if err != nil {
		return p, err
	}
	p.trust, err = c.trusts.get(r.Header.Get(protocol.CAHeader))
	if err != nil {
		return p, err
	}
	var given bool
	p.user, p.password, given = r.BasicAuth()
	if !given {
		return p, nil
	}
	key, err := pbkdf2.Key(sha256.New, p.user+":"+p.password, c.salt, loginRounds, sha256.Size)
	p.login = login(hex.EncodeToString(key))
	return p, err
}

// sourcesOf makes of each URL what containerd would.
func sourcesOf(registry string, urls []string) (sources []source, err error) {
	if len(urls) == 0 {
		urls = []string{protocol.RegistryURL(registry)}
	}
	for _, text := range urls {
		parsed, err := url.Parse(text)
		if err != nil || parsed.Host == "" || registry == "" {
			return nil, &failure{status: http.StatusBadRequest, reason: "the request names no registry"}
		}
		if isLoopback(parsed.Hostname()) {
			return nil, declined("only the node can reach %s, and its containerd's log says why that failed", parsed.Host)
		}
		prefix := strings.TrimSuffix(path.Join("/", parsed.Path), "/v2")
		base := url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: path.Join("/", prefix, "v2")}
		each := source{base: base.String()}
		if parsed.Host != registry && "https://"+parsed.Host != protocol.RegistryURL(registry) {
			each.query = "?ns=" + url.QueryEscape(registry)
		}
		sources = append(sources, each)
	}
	return sources, nil
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host) // A name is no loopback address.
	return host == "localhost" || address.IsLoopback()
}
