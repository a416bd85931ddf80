package container

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"regexp"

	"github.com/docker/docker/api/types/container"

	"github.com/kindlike/kindlike/pkg/internal/task/progress"
	"github.com/kindlike/kindlike/pkg/internal/task/transcript"
)

// bootedLine is the one sign of a finished boot that every node image gives, kind's included, or a helper's word that it serves.
var bootedLine = regexp.MustCompile(`Reached target .*Multi-User System|^kindlike-agent \S+: serving`)

// starting is a container whose console is being followed.
type starting struct {
	*Container
	console         transcript.Tail
	booted, stopped chan struct{}
	following       context.Context
	detach          context.CancelFunc
}

func newStarting(c *Container) *starting {
	s := &starting{Container: c, booted: make(chan struct{}), stopped: make(chan struct{})}
	s.following, s.detach = context.WithCancel(context.Background())
	return s
}

func (p *Provider) create(ctx context.Context, d definition) (*starting, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	d.recordAddresses(p.Engine)
	if err := p.recordFront(ctx, d); err != nil {
		return nil, err
	}
	// The engine would finish a request that was cut off, perhaps after we had cleaned up.
	created, err := p.Engine.ContainerCreate(context.WithoutCancel(ctx), &d.Config, &d.host, &d.network, nil, d.name)
	if err != nil {
		return nil, fmt.Errorf("creating %s: %w", d.name, err)
	}
	made := newStarting(&Container{
		engine: p.Engine, id: created.ID, name: d.name, image: d.Image, labels: d.Labels,
		Cluster: d.Labels[clusterLabel], Role: d.Labels[roleLabel], Address: d.address, IPv6Address: d.ipv6Address, State: container.StateCreated,
	})
	if len(d.files) > 0 {
		err = p.Engine.CopyIn(ctx, created.ID, d.files...)
	}
	return made, err
}

func (s *starting) start(ctx context.Context) error {
	// Attaching first misses nothing, and works with any log driver.
	console, err := s.engine.ContainerAttach(ctx, s.id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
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

// AwaitBoot returns when systemd has started the node's services.
func (s *starting) AwaitBoot(ctx context.Context) error {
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
