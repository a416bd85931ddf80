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
	"time"

	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
	"github.com/kindlike/kindlike/pkg/internal/task/parallel"
	"github.com/kindlike/kindlike/pkg/internal/task/progress"
)

// commandTimeout keeps one hung command on a broken node from holding up the rest.
const commandTimeout = 2 * time.Minute

// Node is a node whose provider can tell about it even when it is down.
type Node interface {
	node.Node
	WriteConsole(context.Context, io.Writer) error
	WriteDetails(context.Context, io.Writer) error
	Environ(context.Context) ([]string, error)
	ReadTree(ctx context.Context, dir string) (io.ReadCloser, error)
}

// Host is a node that is not the cluster's alone. It filters its own journal, and only the user may read its logs.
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

type writeFunc = func(context.Context, io.Writer) error

// Export fills dir. It fails only if it cannot write there.
func Export(ctx context.Context, dir string, nodes []Node, engineInfo writeFunc, report progress.Reporter) error {
	mode := sharedModes
	if slices.ContainsFunc(nodes, func(n Node) bool { _, isHost := n.(Host); return isHost }) {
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
	type source struct {
		Node
		secrets []secret.Value
	}
	sources := parallel.Map(nodes, func(n Node) source {
		secrets, err := secretsOn(ctx, n)
		if err != nil {
			n = withheld{n, err}
		}
		return source{n, secrets}
	})
	base := exporter{root: root, mode: mode}
	for _, s := range sources {
		base.known = append(base.known, s.secrets...)
	}
	if engineInfo != nil {
		engine := base
		err = engine.save(ctx, "docker-info.txt", engineInfo)
	}
	return errors.Join(err, parallel.Each(sources, func(s source) error {
		e := base
		e.dir = s.Name()
		return e.node(ctx, s.Node, report)
	}), ctx.Err())
}

type exporter struct {
	root       *os.Root
	mode       modes
	dir        string
	known      []secret.Value
	incomplete []string
}

func (e *exporter) node(ctx context.Context, n Node, report progress.Reporter) error {
	err := errors.Join(
		e.varLog(ctx, n),
		e.save(ctx, "serial.log", n.WriteConsole),
		e.save(ctx, "inspect.json", n.WriteDetails),
		e.save(ctx, "journal.log", journal(n)),
		e.save(ctx, "kubelet.log", journal(n, "kubelet.service", "k0s*.service", "k3s*.service")),
		e.save(ctx, "containerd.log", journal(n, "containerd.service")),
		e.save(ctx, "images.log", command(n, "crictl", "images")),
		e.save(ctx, "kubernetes-version.txt", func(ctx context.Context, w io.Writer) error {
			version, err := n.ReadFile(ctx, "/kind/version")
			if errors.Is(err, os.ErrNotExist) {
				return command(n, "kubeadm", "version", "--output=short")(ctx, w)
			}
			_, _ = w.Write(version) // The file's own errors show when it is closed.
			return err
		}),
	)
	if files := strings.Join(e.incomplete, ", "); files != "" {
		report.Notef("Warning: these logs of %s are incomplete, and each file says why: %s", n.Name(), files)
	}
	return err
}

func command(n Node, args ...string) writeFunc {
	return func(ctx context.Context, w io.Writer) error {
		ctx, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		return n.Run(ctx, node.Command{Args: args, Stdout: w, Stderr: w})
	}
}

// journal writes the journal of some units, or with none, all of it that is the cluster's.
func journal(n Node, units ...string) writeFunc {
	if host, ok := n.(Host); ok {
		return func(ctx context.Context, w io.Writer) error {
			ctx, cancel := context.WithTimeout(ctx, commandTimeout)
			defer cancel()
			return host.WriteJournal(ctx, w, units...)
		}
	}
	args := []string{"journalctl", "--no-pager"}
	for _, unit := range units {
		args = append(args, "--unit="+unit)
	}
	return command(n, args...)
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
		write := func(_ context.Context, w io.Writer) error { return copyPlain(w, entries, name) }
		if err := e.save(ctx, strings.TrimSuffix(name, ".gz"), write); err != nil {
			return err
		}
	}
}

// copyPlain unpacks a rotated log, so that it can be searched for keys.
func copyPlain(w io.Writer, content io.Reader, name string) (err error) {
	if strings.HasSuffix(name, ".gz") {
		content, err = gzip.NewReader(content)
		if err != nil {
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
