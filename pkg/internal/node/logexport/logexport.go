// Package logexport saves what there is to know about a cluster's nodes, in kind's layout.
package logexport

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// commandLimit keeps one hung program on a broken node from holding up the rest.
const commandLimit = 2 * time.Minute

// Node is a node whose provider can tell about it even when it is down.
type Node interface {
	node.Node
	WriteConsole(context.Context, io.Writer) error
	WriteDetails(context.Context, io.Writer) error
	Environ(context.Context) ([]string, error)
	ReadTree(ctx context.Context, dir string) (io.ReadCloser, error)
}

// Host is a node that is not the cluster's alone. It chooses what is taken from its journal, and only the user may read its logs.
type Host interface {
	Node
	// WriteJournal writes the journal of some units, or with none, of all that are the cluster's.
	WriteJournal(ctx context.Context, w io.Writer, units ...string) error
}

// modes are those of what is written.
type modes struct{ dir, file os.FileMode }

var (
	privateModes = modes{0o700, 0o600}
	// A container's logs are only the cluster's. CI systems upload them as another user, as they do kind's.
	sharedModes = modes{0o755, 0o644}
)

func isHost(n Node) bool {
	_, ok := n.(Host)
	return ok
}

type writeFunc = func(context.Context, io.Writer) error

// Export fills dir. It fails only if it cannot write there.
func Export(ctx context.Context, dir string, nodes []Node, engineInfo writeFunc, report progress.Reporter) error {
	mode := sharedModes
	if slices.ContainsFunc(nodes, isHost) {
		mode = privateModes
	}
	if err := os.MkdirAll(dir, mode.dir); err != nil {
		return err
	}
	// Names come from the nodes, so nothing may be written outside the directory.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	// One node's secrets can show in another's logs, so all are known before anything is written.
	secrets, unread := make([][]secret.Value, len(nodes)), make([]error, len(nodes))
	var reads sync.WaitGroup
	for i, n := range nodes {
		reads.Go(func() { secrets[i], unread[i] = secretsOn(ctx, n) })
	}
	reads.Wait()
	known := slices.Concat(secrets...)

	var group errgroup.Group
	if engineInfo != nil {
		e := &exporter{root: root, mode: mode, known: known}
		group.Go(func() error { return e.save(ctx, "docker-info.txt", engineInfo) })
	}
	for i, n := range nodes {
		if unread[i] != nil {
			n = withheld{n, unread[i]}
		}
		group.Go(func() error {
			e := &exporter{root: root, mode: mode, dir: n.Name(), known: known}
			err := e.node(ctx, n)
			if len(e.incomplete) > 0 {
				report.Notef("Warning: %s could not give all of %s; each file says why", n.Name(), strings.Join(e.incomplete, ", "))
			}
			return err
		})
	}
	return errors.Join(group.Wait(), ctx.Err())
}

type exporter struct {
	root       *os.Root
	mode       modes
	dir        string
	known      []secret.Value
	incomplete []string
}

func (e *exporter) node(ctx context.Context, n Node) error {
	command := func(args ...string) writeFunc {
		return func(ctx context.Context, w io.Writer) error {
			ctx, cancel := context.WithTimeout(ctx, commandLimit)
			defer cancel()
			return n.Run(ctx, node.Command{Args: args, Stdout: w, Stderr: w})
		}
	}
	return errors.Join(
		e.varLog(ctx, n),
		e.save(ctx, "serial.log", n.WriteConsole),
		e.save(ctx, "inspect.json", n.WriteDetails),
		e.save(ctx, "journal.log", journal(n)),
		e.save(ctx, "kubelet.log", journal(n, "kubelet.service", "k0s*.service", "k3s*.service")),
		e.save(ctx, "containerd.log", journal(n, "containerd.service")),
		e.save(ctx, "images.log", command("crictl", "images")),
		e.save(ctx, "kubernetes-version.txt", func(ctx context.Context, w io.Writer) error {
			version, err := n.ReadFile(ctx, "/kind/version")
			if errors.Is(err, os.ErrNotExist) {
				return command("kubeadm", "version", "--output=short")(ctx, w)
			}
			_, _ = w.Write(version) // The file's own errors show when it is closed.
			return err
		}),
	)
}

// journal gives that of some units, or with none, all that is the cluster's.
func journal(n Node, units ...string) writeFunc {
	return func(ctx context.Context, w io.Writer) error {
		ctx, cancel := context.WithTimeout(ctx, commandLimit)
		defer cancel()
		if host, ok := n.(Host); ok {
			return host.WriteJournal(ctx, w, units...)
		}
		args := []string{"journalctl", "--no-pager"}
		for _, unit := range units {
			args = append(args, "--unit="+unit)
		}
		return n.Run(ctx, node.Command{Args: args, Stdout: w, Stderr: w})
	}
}

// save writes one file. A failure of its source is written into it, and is no error.
func (e *exporter) save(ctx context.Context, name string, write writeFunc) error {
	file, err := e.create(name)
	if err != nil {
		return err
	}
	out := secret.NewFilter(file, e.known...)
	if err := write(ctx, out); err != nil {
		e.incomplete = append(e.incomplete, name)
		_, _ = fmt.Fprintf(out, "\nkindlike could not get all of this: %v\n", err)
	}
	return errors.Join(out.Flush(), file.Close())
}

func (e *exporter) create(name string) (*os.File, error) {
	name = path.Join(e.dir, name)
	if err := e.root.MkdirAll(path.Dir(name), e.mode.dir); err != nil {
		return nil, err
	}
	if e.mode == sharedModes {
		return e.root.Create(name)
	}
	// An earlier export may have left these open to others.
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if err := e.root.Chmod(dir, e.mode.dir); err != nil {
			return nil, err
		}
	}
	if err := e.root.Remove(name); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return e.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.mode.file)
}

// varLog copies /var/log. Links become copies, so that they still work when the directory is moved or uploaded.
func (e *exporter) varLog(ctx context.Context, n Node) error {
	failed := func(err error) error {
		return e.save(ctx, "var-log-error.txt", func(context.Context, io.Writer) error { return err })
	}
	archive, err := n.ReadTree(ctx, "/var/log")
	if err != nil {
		return failed(err)
	}
	defer archive.Close()
	links := map[string]string{}
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return e.copyLinks(links)
		}
		if err != nil {
			return errors.Join(failed(err), e.copyLinks(links))
		}
		_, name, _ := strings.Cut(header.Name, "/")
		if target, inside := strings.CutPrefix(header.Linkname, "/var/log/"); inside && header.Typeflag == tar.TypeSymlink {
			links[name] = target
		}
		// The journal's own files are binary, so keys could not be taken out of them.
		if header.Typeflag != tar.TypeReg || strings.HasPrefix(name, "journal/") {
			continue
		}
		if err := e.save(ctx, strings.TrimSuffix(name, ".gz"), func(_ context.Context, w io.Writer) error { return copyPlain(w, entries, name) }); err != nil {
			return err
		}
	}
}

// copyPlain unpacks a rotated log, so that it can be searched for keys.
func copyPlain(w io.Writer, content io.Reader, name string) (err error) {
	if strings.HasSuffix(name, ".gz") {
		if content, err = gzip.NewReader(content); err != nil {
			return err
		}
	}
	_, err = io.Copy(w, content)
	return err
}

func (e *exporter) copyLinks(links map[string]string) error {
	for name, target := range links {
		content, err := e.root.ReadFile(path.Join(e.dir, target))
		if err != nil {
			continue // The pod and its log are gone.
		}
		file, err := e.create(name)
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
