// Package clustertest gives a Go test a Kubernetes cluster of its own.
package clustertest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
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
}

// New creates a cluster, and deletes it when the test and its subtests have ended.
// If the test fails, or New does, the cluster's logs are saved first.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	desired := *cmp.Or(options.Config, &config.Cluster{})
	desired.Name = cmp.Or(desired.Name, "test") + "-" + strings.ToLower(rand.Text()[:8])
	c := &Cluster{
		Name:       desired.Name,
		Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"),
		Manager:    &cluster.Manager{Progress: func(e cluster.Event) { logProgress(t, e) }},
	}
	t.Cleanup(func() { c.cleanUp(t, options) })

	ctx, cancel := beforeDeadline(t)
	defer cancel()
	err := c.Manager.Create(ctx, &desired, cluster.CreateOptions{
		KubernetesVersion: options.KubernetesVersion, Source: options.Source, Image: options.Image,
		Timeout: options.Timeout, Kubeconfig: c.Kubeconfig, Retain: true,
	})
	if err == nil {
		c.RESTConfig, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	}
	if err != nil {
		t.Fatalf("creating cluster %q: %v", c.Name, err)
	}
	return c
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

func (c *Cluster) cleanUp(t testing.TB, options Options) {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(options.Timeout, cluster.DefaultTimeout))
	defer cancel()
	if t.Failed() || panicking() {
		dir := filepath.Join(logDir(t, options), c.Name+"-logs")
		dir, err := c.Manager.ExportLogs(ctx, c.Name, cluster.LogsOptions{Dir: dir})
		switch {
		case errors.Is(err, cluster.ErrNotFound):
			return
		case err != nil:
			t.Logf("the logs of cluster %q could not be saved: %v", c.Name, err)
		default:
			t.Logf("the logs of cluster %q are in %s", c.Name, dir)
		}
		if options.KeepOnFailure {
			t.Logf("keeping the cluster; 'kindlike export kubeconfig --name %s' opens it, "+
				"and 'kindlike delete cluster --name %[1]s' removes it", c.Name)
			return
		}
	}
	if err := c.Manager.Delete(ctx, c.Name, cluster.DeleteOptions{Kubeconfig: c.Kubeconfig}); err != nil {
		t.Errorf("deleting cluster %q: %v", c.Name, err)
	}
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
