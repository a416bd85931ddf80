//go:build linux

package imagecache

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	acceptedTypes = "application/vnd.docker.distribution.manifest.v2+json, " +
		"application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.oci.image.manifest.v1+json, " +
		"application/vnd.oci.image.index.v1+json, */*"
	userAgent    = "kindlike-image-cache"
	maxRedirects = 10
	maxTokenSize = 1 << 20
)

// upstream asks one source on behalf of one pull.
type upstream struct {
	pull
	source        source
	authorization string
	// anchors are the private CAs that the answers so far rest on.
	anchors []string
}

// request returns a 200, or else a [*failure].
func (u *upstream) request(ctx context.Context, method string) (*http.Response, error) {
	target := u.source.base + "/" + u.repository + "/" + u.kind + "/" + u.reference + u.source.query
	response, err := u.send(ctx, method, target, u.authorization)
	// A challenge from where the registry has redirected to is not the registry's, and gets no credentials.
	if err == nil && response.StatusCode == http.StatusUnauthorized && response.Request.Response == nil {
		_ = response.Body.Close()
		u.authorization, err = u.answer(ctx, response)
		if err != nil {
			return nil, err
		}
		response, err = u.send(ctx, method, target, u.authorization)
	}
	return successful(response, err)
}

// confirm asks whether the pull may have what it names, and returns the digest if the registry gives one.
func (u *upstream) confirm(ctx context.Context) (digest string, err error) {
	response, err := u.request(ctx, http.MethodHead)
	if err != nil {
		return "", err
	}
	return response.Header.Get("Docker-Content-Digest"), response.Body.Close()
}

func successful(response *http.Response, err error) (*http.Response, error) {
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	_ = response.Body.Close()
	return nil, statusFailure(response)
}

func (u *upstream) send(ctx context.Context, method, target, authorization string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", acceptedTypes)
	request.Header.Set("User-Agent", userAgent)
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := (&http.Client{Transport: u, CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		return nil, transportFailure(request.URL.Host, err)
	}
	return response, nil
}

// RoundTrip notes the CAs of every hop.
func (u *upstream) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := u.trust.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if anchor := u.trust.anchor(response.TLS); anchor != "" && !slices.Contains(u.anchors, anchor) {
		u.anchors = append(u.anchors, anchor)
	}
	return response, nil
}

// checkRedirect is stricter than net/http, which passes credentials on to subdomains, other ports and plain HTTP.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) >= maxRedirects {
		return errors.New("too many redirects")
	}
	if first := earlier[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host {
		next.Header.Del("Authorization")
	}
	next.Header.Del("Referer")
	return nil
}

var challengeParameter = regexp.MustCompile(`(\w+)=(?:"([^"]*)"|([^\s,]*))`)

// answer returns the Authorization header for a 401.
func (u *upstream) answer(ctx context.Context, refusal *http.Response) (string, error) {
	var basic string
	if u.login != anonymous {
		basic = "Basic " + base64.StdEncoding.EncodeToString([]byte(u.user+":"+u.password))
	}
	for _, challenge := range refusal.Header.Values("WWW-Authenticate") {
		scheme, rest, _ := strings.Cut(challenge, " ")
		if strings.EqualFold(scheme, "Basic") && basic != "" {
			return basic, nil
		}
		if !strings.EqualFold(scheme, "Bearer") {
			continue
		}
		parameters := map[string]string{}
		for _, each := range challengeParameter.FindAllStringSubmatch(rest, -1) {
			parameters[strings.ToLower(each[1])] = each[2] + each[3]
		}
		realm, err := url.Parse(parameters["realm"])
		if err != nil || (realm.Scheme != "https" && realm.Scheme != refusal.Request.URL.Scheme) {
			return "", declined("%s names no token server with TLS", refusal.Request.URL.Host)
		}
		query := realm.Query()
		query.Set("service", parameters["service"])
		query["scope"] = strings.Fields(cmp.Or(parameters["scope"], "repository:"+u.repository+":pull"))
		realm.RawQuery = query.Encode()
		return u.fetchToken(ctx, realm, basic)
	}
	return "", statusFailure(refusal)
}

func (u *upstream) fetchToken(ctx context.Context, realm *url.URL, basic string) (string, error) {
	response, err := successful(u.send(ctx, http.MethodGet, realm.String(), basic))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var issued struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxTokenSize)).Decode(&issued); err != nil {
		return "", transportFailure(realm.Host, err)
	}
	return "Bearer " + cmp.Or(issued.Token, issued.AccessToken), nil
}
