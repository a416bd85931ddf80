// Package clustertest gives a Go test a Kubernetes cluster: its own from [New], or a clean one from [Shared].
package clustertest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// cleanUpTime is kept free before the deadline of "go test", which ends the process without cleaning up.
const cleanUpTime = 30 * time.Second

// Options say which cluster a test wants. Every field may be empty.
type Options struct {
	// Config defaults to one node. Its name, or "test", gets a random ending, so that tests can run side by side.
	Config *config.Cluster
	// KubernetesVersion, Source, Image and Timeout are as in [cluster.CreateOptions].
	KubernetesVersion, Source, Image string
	Timeout                          time.Duration
	// FromSnapshot is the name of a snapshot to start from, or the path of an exported one. A reset goes back to it.
	FromSnapshot string
	// LogDir gets a directory with the cluster's logs if the test fails. The default is the test's
	// artifact directory under "go test -artifacts", and otherwise the system's temporary directory.
	LogDir string
	// KeepOnFailure leaves the cluster of a test that failed, to look into.
	KeepOnFailure bool
}

// Cluster is a usable cluster that lasts as long as a test.
type Cluster struct {
	Name string
	// RESTConfig is an administrator's.
	RESTConfig *rest.Config
	// Kubeconfig is the path of a file with only this cluster, for kubectl and Helm. The user's own is left alone.
	Kubeconfig string
	// Manager can load images into the cluster, and change it. It reports to the test's log.
	Manager *cluster.Manager

	// backend is the Manager, but for this package's tests.
	backend backend
}

type backend interface {
	Create(context.Context, *config.Cluster, cluster.CreateOptions) error
	Reset(context.Context, string, cluster.ResetOptions) (cluster.Difference, error)
	ExportLogs(context.Context, string, cluster.LogsOptions) (string, error)
	Delete(context.Context, string, cluster.DeleteOptions) error
}

// New creates a cluster, and deletes it when the test and its subtests have ended.
// If the test fails, or New does, the cluster's logs are saved first.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := Cluster{Name: options.newName(), Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}.reportingTo(t)
	t.Cleanup(func() {
		if c.afterTest(t, options, c.Name+"-logs") {
			return
		}
		if err := c.delete(options); err != nil {
			t.Error(err)
		}
	})
	if err := c.create(t, options); err != nil {
		t.Fatal(err)
	}
	return c
}

// Reset puts the cluster back to how it was created, or to a snapshot. If it cannot, the test fails and ends.
func (c *Cluster) Reset(t testing.TB, options cluster.ResetOptions) {
	t.Helper()
	if err := c.reset(t, options); err != nil {
		t.Fatalf("resetting cluster %q: %v", c.Name, err)
	}
}

// Snapshot saves the cluster as it is, and returns the snapshot's name, for [Cluster.Reset] or [Options].
// The snapshot is deleted when the test and its subtests have ended.
func (c *Cluster) Snapshot(t testing.TB) string {
	t.Helper()
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	name := withRandomEnding("test")
	if _, err := c.Manager.CreateSnapshot(ctx, c.Name, name, cluster.SnapshotOptions{}); err != nil {
		t.Fatalf("taking a snapshot of cluster %q: %v", c.Name, err)
	}
	t.Cleanup(func() {
		if err := c.Manager.DeleteSnapshot(context.Background(), name); err != nil {
			t.Error(err)
		}
	})
	return name
}

func withRandomEnding(name string) string { return name + "-" + strings.ToLower(rand.Text()[:8]) }

func (o Options) newName() string {
	return withRandomEnding(cmp.Or(cmp.Or(o.Config, &config.Cluster{}).Name, "test"))
}

func (o Options) withTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), cmp.Or(o.Timeout, cluster.DefaultTimeout))
}

// reportingTo returns a copy with a Manager that writes to a test's log.
func (c Cluster) reportingTo(t testing.TB) *Cluster {
	c.Manager = &cluster.Manager{Progress: func(e cluster.Event) { logProgress(t, e) }}
	c.backend = cmp.Or[backend](c.backend, c.Manager)
	return &c
}

func (c *Cluster) create(t testing.TB, options Options) error {
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	desired := *cmp.Or(options.Config, &config.Cluster{})
	desired.Name = c.Name
	err := c.backend.Create(ctx, &desired, cluster.CreateOptions{
		KubernetesVersion: options.KubernetesVersion, Source: options.Source, Image: options.Image,
		FromSnapshot: options.FromSnapshot, Timeout: options.Timeout, Kubeconfig: c.Kubeconfig, Retain: true,
	})
	if err == nil {
		err = c.loadKubeconfig()
	}
	if err != nil {
		return fmt.Errorf("creating cluster %q: %w", c.Name, err)
	}
	return nil
}

func (c *Cluster) loadKubeconfig() (err error) {
	c.RESTConfig, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	return err
}

func (c *Cluster) reset(t testing.TB, options cluster.ResetOptions) error {
	ctx, cancel := beforeDeadline(t)
	defer cancel()
	_, err := c.backend.Reset(ctx, c.Name, options)
	return err
}

func logProgress(t testing.TB, e cluster.Event) {
	switch e.Kind {
	case cluster.Note, cluster.StepStarted:
		t.Log("kindlike:", e.Text)
	case cluster.Waiting:
		t.Log("kindlike:", e.Text+":", e.Detail)
	}
}

func beforeDeadline(t testing.TB) (context.Context, context.CancelFunc) {
	if test, ok := t.(*testing.T); ok {
		if deadline, set := test.Deadline(); set {
			cause := errors.New("'go test' is about to time out; raise its -timeout")
			return context.WithDeadlineCause(context.Background(), deadline.Add(-cleanUpTime), cause)
		}
	}
	return context.WithCancel(context.Background())
}

// afterTest saves the logs of a test that failed, and reports whether the cluster is kept or was never there.
func (c *Cluster) afterTest(t testing.TB, options Options, dirName string) (leaveAlone bool) {
	if !t.Failed() && !panicking() {
		return false
	}
	ctx, cancel := options.withTimeout()
	defer cancel()
	dir, err := c.backend.ExportLogs(ctx, c.Name, cluster.LogsOptions{Dir: filepath.Join(logDir(t, options), dirName)})
	switch {
	case errors.Is(err, cluster.ErrNotFound):
		return true
	case err != nil:
		t.Logf("the logs of cluster %q could not be saved: %v", c.Name, err)
	default:
		t.Logf("the logs of cluster %q are in %s", c.Name, dir)
	}
	if options.KeepOnFailure {
		t.Logf("keeping the cluster; 'kindlike export kubeconfig --name %s' opens it, "+
			"and 'kindlike delete cluster --name %[1]s' removes it", c.Name)
	}
	return options.KeepOnFailure
}

func (c *Cluster) delete(options Options) error {
	ctx, cancel := options.withTimeout()
	defer cancel()
	if err := c.backend.Delete(ctx, c.Name, cluster.DeleteOptions{Kubeconfig: c.Kubeconfig}); err != nil {
		return fmt.Errorf("deleting cluster %q: %w", c.Name, err)
	}
	return nil
}

func logDir(t testing.TB, options Options) string {
	if options.LogDir != "" {
		return options.LogDir
	}
	if artifacts := flag.Lookup("test.artifacts"); artifacts != nil && artifacts.Value.String() == "true" {
		return t.ArtifactDir()
	}
	return os.TempDir()
}

// panicking looks at the stack, because a test that panics is marked as failed only after its clean-ups.
func panicking() bool { return bytes.Contains(debug.Stack(), []byte("\npanic(")) }
