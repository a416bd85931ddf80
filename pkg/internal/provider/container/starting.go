package container

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// bootedLine is the one sign of a finished boot that every node image gives, kind's included.
// A Service proxy says that it serves.
var bootedLine = regexp.MustCompile(`Reached target .*Multi-User System|^kindlike-agent \S+: serving`)

// starting is a container whose console is being followed.
type starting struct {
	*machine
	console         transcript.Tail
	booted, stopped chan struct{}
	following       context.Context
	detach          context.CancelFunc
}

func newStarting(c *machine) *starting {
	s := &starting{machine: c, booted: make(chan struct{}), stopped: make(chan struct{})}
	s.following, s.detach = context.WithCancel(context.Background())
	return s
}

func (e engineClient) create(ctx context.Context, d definition) (*starting, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err := d.publishPorts(); err != nil {
		return nil, err
	}
	networks := &network.NetworkingConfig{
		EndpointsConfig: map[string]*network.EndpointSettings{string(d.host.NetworkMode): d.link.settings(e.Engine)},
	}
	// The engine would finish a request that was cut off, perhaps after we had cleaned up.
	created, err := e.ContainerCreate(context.WithoutCancel(ctx), &d.Config, &d.host, networks, nil, d.name)
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", d.name, err)
	}
	made := newStarting(&machine{
		engine: e.Engine, id: created.ID, name: d.name, image: d.Image, labels: d.Labels, state: container.StateCreated,
		cluster: d.Labels[clusterLabel], role: d.Labels[roleLabel],
		address: d.link.address, ipv6Address: d.link.ipv6Address,
	})
	if len(d.files) > 0 {
		err = e.CopyIn(ctx, created.ID, d.files...)
	}
	return made, err
}

// run creates and boots a container, and leaves nothing if that fails.
func (e engineClient) run(ctx context.Context, d definition) error {
	made, err := e.create(ctx, d)
	if made == nil {
		return err
	}
	defer made.detach()
	if err == nil {
		err = made.start(ctx)
	}
	if err == nil {
		err = made.awaitBoot(ctx)
	}
	if err != nil {
		return errors.Join(err, made.Destroy(context.WithoutCancel(ctx)))
	}
	return nil
}

func (s *starting) start(ctx context.Context) error {
	// Attaching first misses nothing, and works with any log driver.
	options := container.AttachOptions{Stream: true, Stdout: true, Stderr: true}
	console, err := s.engine.ContainerAttach(ctx, s.id, options)
	if err != nil {
		return fmt.Errorf("attaching to %s: %w", s.name, err)
	}
	context.AfterFunc(s.following, console.Close)
	if err := s.engine.ContainerStart(ctx, s.id, container.StartOptions{}); err != nil {
		return fmt.Errorf("starting %s: %w", s.name, err)
	}
	go s.follow(console.Reader)
	return nil
}

func (s *starting) follow(console io.Reader) {
	defer close(s.stopped)
	console = io.TeeReader(console, &s.console)
	for lines := bufio.NewScanner(console); lines.Scan(); {
		if bootedLine.Match(lines.Bytes()) {
			close(s.booted)
			break
		}
	}
	_, _ = io.Copy(io.Discard, console) // However it ends, the console is gone.
}

// awaitBoot returns when systemd has started a node's services, or when a Service proxy serves.
func (s *starting) awaitBoot(ctx context.Context) error {
	if s.role == apiLBRole {
		return nil // It gives no sign.
	}
	done := progress.WaitingOn(ctx, func() string { return "the boot has not finished" + s.console.Quote() })
	defer done()
	select {
	case <-s.booted:
		return nil
	case <-s.stopped:
		return s.stopError()
	case <-ctx.Done():
		return fmt.Errorf("%w\nThe console of %s so far:%s", context.Cause(ctx), s.name, s.console.Quote())
	}
}

// awaitStop returns why the container stopped, or nil if we stopped following it first.
func (s *starting) awaitStop() error {
	select {
	case <-s.stopped:
	case <-s.following.Done():
	}
	if s.following.Err() != nil {
		return nil
	}
	return s.stopError()
}

func (s *starting) stopError() error {
	return fmt.Errorf("the container %s stopped; the end of its console:%s", s.name, s.console.Quote())
}
