package container

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/kindlike/kindlike/images/agent/protocol"
	"github.com/kindlike/kindlike/pkg/internal/artifact/agent"
	"github.com/kindlike/kindlike/pkg/internal/artifact/nodeimage"
	"github.com/kindlike/kindlike/pkg/internal/input/format"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/provider"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
)

var _ provider.FaultProvider = (*clusterProvider)(nil)

// faultsUnit takes the agent's path. A fault that cannot be restored must not keep the others from ending.
const faultsUnit = `[Unit]
Description=Injected faults
ConditionDirectoryNotEmpty=` + protocol.FaultsDir + `
Before=containerd.service kubelet.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStartPre=-%[1]s faults restore
ExecStart=%[1]s faults expire
Restart=on-failure
RestartSec=1
`

// faultsAgent is the image's if that is this kindlike's. Any other node gets a copy beside the agent that boots it.
func (m *machine) faultsAgent() string {
	if nodeimage.HasCurrentAgent(m.labels) {
		return node.AgentPath
	}
	return node.AgentPath + "-" + agent.Version()
}

// ensureFaultsAgents gets the binary once, and only if a machine lacks it, since it may have to be compiled.
func (c *clusterProvider) ensureFaultsAgents(ctx context.Context, machines []provider.Machine) error {
	binary := sync.OnceValues(func() ([]byte, error) {
		arch, err := c.client.Arch(ctx)
		if err != nil {
			return nil, err
		}
		return agent.Binary(ctx, arch, c.Report)
	})
	return parallel.Each(machines, func(each provider.Machine) error {
		m := each.Node.(*machine)
		if m.faultsAgent() == node.AgentPath {
			return nil
		}
		// The mark is copied last, so it shows that the binary is whole.
		mark := tarstream.File{Path: protocol.ConfigDir + "/agent-" + agent.Version(), Mode: 0o644}
		if _, err := m.ReadFile(ctx, mark.Path); err == nil {
			return nil
		}
		data, err := binary()
		if err != nil {
			return err
		}
		return m.engine.CopyIn(ctx, m.id, tarstream.File{Path: m.faultsAgent(), Mode: 0o755, Data: data}, mark)
	})
}

// EnableFaults installs a unit that runs only while its node has a fault.
func (c *clusterProvider) EnableFaults(ctx context.Context, machines []provider.Machine) error {
	if err := c.ensureFaultsAgents(ctx, machines); err != nil {
		return err
	}
	return parallel.Each(machines, func(each provider.Machine) error {
		m := each.Node.(*machine)
		return m.engine.CopyIn(ctx, m.id,
			tarstream.File{Path: protocol.FaultsUnitFile, Mode: 0o644, Data: fmt.Appendf(nil, faultsUnit, m.faultsAgent())},
			tarstream.File{Path: protocol.FaultsUnitLink, Link: protocol.FaultsUnitFile})
	})
}

// clockSkew is how far an engine's clock, and so its nodes', is ahead of ours.
type clockSkew struct {
	mu    sync.Mutex
	ahead *time.Duration
}

func (s *clockSkew) of(ctx context.Context, client engineClient) (time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ahead == nil {
		asked := time.Now()
		info, err := client.Client.Info(ctx)
		if err != nil {
			return 0, err
		}
		s.ahead = new(skewBetween(asked, time.Now(), info.SystemTime))
	}
	return *s.ahead, nil
}

// skewBetween is 0 for a time that may have been read from our own clock.
func skewBetween(asked, answered time.Time, theirs string) time.Duration {
	read, err := time.Parse(time.RFC3339Nano, theirs)
	switch {
	case err == nil && read.Before(asked):
		return read.Sub(asked)
	case err == nil && read.After(answered):
		return read.Sub(answered)
	}
	return 0
}

// shift moves a fault's end to the engine's clock, or with a sign of -1, back to ours.
func (c *clusterProvider) shift(ctx context.Context, f *protocol.Fault, sign int64) error {
	if f.Until.IsZero() {
		return nil
	}
	skew, err := c.skew.of(ctx, c.client)
	f.Until = f.Until.Add(time.Duration(sign * int64(skew)))
	return err
}

// PutFaults writes through the engine, so a stopped node gets them for its next boot.
func (c *clusterProvider) PutFaults(ctx context.Context, target provider.Machine, faults []protocol.Fault) error {
	m := target.Node.(*machine)
	var files []tarstream.File
	for _, f := range faults {
		f.FormatVersion = protocol.FaultFormat
		shiftErr := c.shift(ctx, &f, 1)
		data, err := json.Marshal(f)
		if err := errors.Join(shiftErr, err); err != nil {
			return err
		}
		files = append(files, tarstream.File{Path: f.Path(), Mode: 0o644, Data: data})
	}
	if err := m.engine.CopyIn(ctx, m.id, files...); err != nil || !m.running() {
		return err
	}
	// Another version of kindlike may have injected the fault that this one clears.
	if err := c.ensureFaultsAgents(ctx, []provider.Machine{target}); err != nil {
		return err
	}
	var said strings.Builder
	err := m.Run(ctx, node.Command{Args: []string{m.faultsAgent(), "faults", "apply"}, Stdout: &said, Stderr: &said})
	if _, ran := errors.AsType[node.ExitStatus](err); ran && said.Len() > 0 {
		return errors.New(strings.TrimPrefix(strings.TrimSpace(said.String()), "kindlike-agent faults: "))
	}
	return err
}

// Faults costs one request for a node that has never had one.
func (c *clusterProvider) Faults(ctx context.Context, target provider.Machine) (faults []protocol.Fault, err error) {
	m := target.Node.(*machine)
	archive, err := m.ReadTree(ctx, protocol.FaultsDir)
	if cerrdefs.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer archive.Close()
	stored, err := readFaults(archive)
	if err != nil {
		return nil, err
	}
	for _, f := range stored {
		if err := c.shift(ctx, &f, -1); err != nil {
			return nil, err
		}
		// A pause ends with the node's processes.
		if !f.IsOver(time.Now()) && (f.Kind != protocol.Pause || m.running()) {
			faults = append(faults, f)
		}
	}
	return faults, nil
}

// readFaults passes over a file that is still being written, as the agent does.
func readFaults(archive io.Reader) (faults []protocol.Fault, err error) {
	for entries := tar.NewReader(archive); ; {
		if _, err := entries.Next(); errors.Is(err, io.EOF) {
			return faults, nil
		} else if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(entries)
		if err != nil {
			return nil, err
		}
		f, err := format.Decode[protocol.Fault]("a fault", data, protocol.FaultFormat)
		if format.IsTooNew(err) {
			return nil, err
		} else if err == nil && len(f.Nodes) > 0 {
			faults = append(faults, f)
		}
	}
}
