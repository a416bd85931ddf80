package simulation

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

// handle is a session's way to one machine.
type handle struct {
	*Session
	name string
	// address, if set, tells the machine from a later one of the same name.
	address netip.Addr
	// diskOnly runs commands on the disk of a machine that is switched off.
	diskOnly bool
}

func (h handle) Name() string { return h.name }

func (h handle) onMachine(ctx context.Context, call Call, do func(*machine) error) error {
	call.What = h.name + ": " + call.What
	return h.call(ctx, call, func() error {
		m := h.world.machines[h.name]
		if m == nil || (h.address.IsValid() && m.address != h.address) {
			return fmt.Errorf("there is no machine %s", h.name)
		}
		if m.unreachable {
			return errUnreachable
		}
		return do(m)
	})
}

var errUnreachable = errors.New("no route to host")

// exec is onMachine for what needs a running machine.
func (h handle) exec(ctx context.Context, call Call, do func(*machine) error) error {
	return h.onMachine(ctx, call, func(m *machine) error {
		if !m.running && !h.world.Hosts && !h.diskOnly {
			return fmt.Errorf("%s is not running", h.name)
		}
		return do(m)
	})
}

func (h handle) ReadFile(ctx context.Context, path string) (data []byte, err error) {
	err = h.onMachine(ctx, Call{What: "read " + path}, func(m *machine) error {
		data = m.files[path]
		if data == nil {
			return fs.ErrNotExist
		}
		return nil
	})
	return data, err
}

// Dial leads to containerd's socket, or only shows that a port can be reached.
func (h handle) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	err := h.exec(ctx, Call{What: "dial " + address}, func(*machine) error { return nil })
	if err == nil && network == "unix" {
		return h.dialContainerd(ctx)
	}
	conn, _ := net.Pipe()
	return conn, err
}

// Run knows commands by their binary, and scripts by the name that they are given as $0.
func (h handle) Run(ctx context.Context, command node.Command) error {
	name, args := command.Args[0], command.Args[1:]
	if name == "sh" {
		name, args = args[2], args[3:]
	}
	switch {
	case name == "sh" && command.Stdin != nil:
		return h.replaceFile(ctx, command.Stdin, args[1])
	case name == "baseline-write":
		return h.writeFile(ctx, command.Stdin, args[0])
	case name == "volume-receive":
		return h.receive(ctx, command.Stdin, args[0])
	case name == "volume-stage":
		return h.receive(ctx, command.Stdin, args[0]+staged)
	case name == "containers-freeze":
		return h.freeze(ctx, command, args)
	}
	return h.runScript(ctx, name, command, args)
}

func (h handle) replaceFile(ctx context.Context, archive io.Reader, path string) error {
	entries := tar.NewReader(archive)
	if _, err := entries.Next(); err != nil {
		return err
	}
	defer func() { _, _ = io.Copy(io.Discard, archive) }()
	return h.writeFile(ctx, entries, path)
}

func (h handle) writeFile(ctx context.Context, contents io.Reader, path string) error {
	data, err := io.ReadAll(contents)
	if err != nil {
		return err
	}
	return h.exec(ctx, Call{What: "write " + path, Changes: true}, func(m *machine) error {
		m.files[path] = data
		return nil
	})
}
