package download

import (
	"errors"
	"net/url"
	"strings"
)

// Shown returns a URL for messages. It leaves out the user, the password, the query and the fragment, where tokens go.
func Shown(address string) string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return "a malformed URL"
	}
	return (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path, RawPath: parsed.RawPath}).String()
}

// redact returns an error of net/http with its URLs as [Shown] has them.
func redact(err error) error {
	failed, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	cause := failed.Err
	if status, ok := errors.AsType[*StatusError](cause); ok {
		return status
	}
	// These quote the URL once more, or a part of it.
	if failed.Op == "parse" {
		cause = errors.New("the URL cannot be parsed")
	} else if strings.HasPrefix(cause.Error(), "failed to parse Location header") {
		cause = errors.New("the server redirects to a malformed URL")
	}
	return &url.Error{Op: failed.Op, URL: Shown(failed.URL), Err: cause}
}
