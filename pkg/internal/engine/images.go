package engine

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kindlike/kindlike/pkg/internal/artifact/download"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// HasImage reports whether the engine has an image.
func (e *Engine) HasImage(ctx context.Context, reference string) (bool, error) {
	_, err := e.ImageInspect(ctx, reference)
	if cerrdefs.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// Import makes an image of a root filesystem archive. An empty arch means the engine's own.
func (e *Engine) Import(ctx context.Context, rootfs io.Reader, reference, arch string) error {
	var options image.ImportOptions
	if arch != "" {
		options.Platform = "linux/" + arch
	}
	messages, err := e.ImageImport(ctx, image.ImportSource{Source: rootfs, SourceName: "-"}, reference, options)
	if err == nil {
		err = follow(messages, func(message) {})
	}
	if err != nil {
		return fmt.Errorf("importing %s: %w", reference, err)
	}
	return nil
}

// pullStallTimeout is long because an engine may say nothing while it unpacks a layer.
const pullStallTimeout = 5 * time.Minute

// Pull pulls an image, with the credentials of 'docker login', and tries again as downloads do.
func (e *Engine) Pull(ctx context.Context, reference string, meter *progress.Meter) error {
	options := image.PullOptions{RegistryAuth: credentialsFor(ctx, reference)}
	counted := map[string]layerProgress{}
	return download.Downloader{}.Retry(ctx, reference, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		watchdog := time.AfterFunc(pullStallTimeout, cancel)
		defer watchdog.Stop()
		messages, err := e.ImagePull(ctx, reference, options)
		if err == nil {
			err = follow(messages, func(m message) {
				watchdog.Reset(pullStallTimeout)
				if before, now := counted[m.ID], m.ProgressDetail; m.Status == "Downloading" {
					meter.AddBytes(now.Current-before.Current, now.Total-before.Total)
					counted[m.ID] = now
				}
			})
		}
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("the engine made no progress for %v", pullStallTimeout)
			return &download.NetworkError{Err: err, Reached: true}
		}
		return classifyPull(err)
	})
}

// The engine passes a registry's failure on as text alone, and without its Retry-After.
var (
	registryFaltered = regexp.MustCompile(`toomanyrequests|\b(408|429|5\d\d) [A-Z]|` +
		`(status|HTTP|code|registry):? (408|429|5\d\d)\b|` +
		`connection reset|broken pipe|\bEOF\b|stream error|GOAWAY`)
	registryUnreached = regexp.MustCompile(
		`dial tcp|proxyconnect|handshake timeout|i/o timeout|Client\.Timeout|deadline exceeded`)
)

func classifyPull(err error) error {
	switch {
	case err == nil:
		return nil
	case strings.Contains(err.Error(), "x509: certificate signed by unknown authority"):
		return fmt.Errorf("%w; the engine makes this pull, and --trusted-ca does not reach it, "+
			"so add the CA to the engine's certs.d or to its machine", err)
	case registryFaltered.MatchString(err.Error()):
		return &download.NetworkError{Err: err, Reached: true}
	case registryUnreached.MatchString(err.Error()):
		return &download.NetworkError{Err: err}
	}
	return err
}

// credentialsFor returns "" where it finds none: a public image needs none, and the registry explains the rest.
func credentialsFor(ctx context.Context, reference string) string {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return ""
	}
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, parsed.Context())
	if err != nil {
		return ""
	}
	credentials, err := authn.Authorization(ctx, authenticator)
	if err != nil {
		return ""
	}
	encoded, _ := json.Marshal(credentials) // Strings always encode.
	return base64.URLEncoding.EncodeToString(encoded)
}

type layerProgress struct{ Current, Total int64 }

type message struct {
	ID, Status, Error string
	ProgressDetail    layerProgress
}

// follow reads the engine's progress messages to their end. A failure arrives as one of them.
// It leaves out repeats, which the containerd image store sends also while nothing moves.
func follow(messages io.ReadCloser, changed func(message)) error {
	defer messages.Close()
	last := map[string]message{}
	for stream := json.NewDecoder(messages); ; {
		var m message
		if err := stream.Decode(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if m.Error != "" {
			return errors.New(m.Error)
		}
		if m != last[m.ID] {
			last[m.ID] = m
			changed(m)
		}
	}
}
