package clustertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/kindlike/kindlike/pkg/cluster"
	"github.com/kindlike/kindlike/pkg/config"
)

// fakeBackend records each call with the cluster's number, and fails the first call of one kind.
type fakeBackend struct {
	failing         string
	calls, clusters []string
	created         cluster.CreateOptions
	reset           cluster.ResetOptions
}

func (b *fakeBackend) call(verb, name string) error {
	if !slices.Contains(b.clusters, name) {
		b.clusters = append(b.clusters, name)
	}
	b.calls = append(b.calls, fmt.Sprint(verb, slices.Index(b.clusters, name)+1))
	if verb != b.failing {
		return nil
	}
	b.failing = ""
	return errors.New("out of order")
}

func (b *fakeBackend) Create(_ context.Context, c *config.Cluster, options cluster.CreateOptions) error {
	const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "https://%s.invalid"}}]}`
	b.created = options
	err := os.WriteFile(options.Kubeconfig, fmt.Appendf(nil, kubeconfig, c.Name), 0o600)
	return errors.Join(b.call("create", c.Name), err)
}

func (b *fakeBackend) Reset(_ context.Context, name string, options cluster.ResetOptions) (cluster.Difference, error) {
	b.reset = options
	return cluster.Difference{}, b.call("reset", name)
}

func (b *fakeBackend) ExportLogs(_ context.Context, name string, options cluster.LogsOptions) (string, error) {
	return options.Dir, b.call("logs", name)
}

func (b *fakeBackend) Delete(_ context.Context, name string, _ cluster.DeleteOptions) error {
	return b.call("delete", name)
}

// fakeTest is a user's test, which may fail without failing ours.
type fakeTest struct {
	testing.TB
	name, failure string
	cleanUps      []func()
}

func (*fakeTest) Helper()             {}
func (*fakeTest) Logf(string, ...any) {}
func (t *fakeTest) Name() string      { return t.name }
func (t *fakeTest) Failed() bool      { return t.failure != "" }
func (t *fakeTest) Cleanup(do func()) { t.cleanUps = append(t.cleanUps, do) }
func (t *fakeTest) Error(args ...any) { t.failure += fmt.Sprint(args...) }

func (t *fakeTest) Fatalf(format string, args ...any) { t.Fatal(fmt.Sprintf(format, args...)) }

func (t *fakeTest) Fatal(args ...any) {
	t.Error(args...)
	runtime.Goexit()
}

// runTest returns what the test failed with.
func runTest(name string, body func(testing.TB)) string {
	t := &fakeTest{name: name}
	var running sync.WaitGroup
	running.Go(func() {
		defer func() { _ = recover() }()
		defer func() {
			for _, do := range slices.Backward(t.cleanUps) {
				do()
			}
		}()
		body(t)
	})
	running.Wait()
	return t.failure
}

type tests func()

func (run tests) Run() int {
	run()
	return 0
}

func TestTheLifeOfASharedCluster(t *testing.T) {
	for _, test := range []struct {
		tests, failing  string
		keep            bool
		calls, lastSaid string
		status          int
	}{
		{tests: "", calls: ""},
		{tests: "pass pass pass", calls: "create1 reset1 reset1 delete1"},
		{tests: "fail pass", calls: "create1 logs1 reset1 delete1"},
		{tests: "fail pass", keep: true, calls: "create1 logs1 create2 delete2"},
		{tests: "panic pass", calls: "create1 logs1 delete1 create2 delete2"},
		{tests: "one two", failing: "create", calls: "create1 logs1 delete1", lastSaid: "failed in one: creating"},
		{tests: "one two", failing: "reset", calls: "create1 reset1 logs1 delete1", lastSaid: "after one: out of order"},
		{tests: "one two three", failing: "reset", calls: "create1 reset1 logs1 delete1 create2 delete2"},
		{tests: "pass", failing: "delete", calls: "create1 delete1", status: 1},
	} {
		fake := &fakeBackend{failing: test.failing}
		shared := &Shared{Options: Options{KeepOnFailure: test.keep, LogDir: "logs"}, backend: fake}
		var said string
		status := shared.Run(tests(func() {
			for name := range strings.FieldsSeq(test.tests) {
				said = runTest(name, func(user testing.TB) { useAndEnd(user, shared) })
			}
		}))
		calls := strings.Join(fake.calls, " ")
		saidFits := strings.Contains(said, test.lastSaid) && (said == "") == (test.lastSaid == "")
		if calls != test.calls || status != test.status || !saidFits {
			t.Errorf("%+v: got the calls %q, status %d and %q", test, calls, status, said)
		}
		if _, err := os.Stat(shared.dir); err == nil {
			t.Errorf("%+v: the kubeconfigs are left", test)
		}
	}
}

// useAndEnd ends as the test's name says.
func useAndEnd(t testing.TB, shared *Shared) {
	c := shared.Use(t)
	switch {
	case t.Name() == "panic":
		panic("in a test")
	case t.Name() == "fail", !strings.Contains(c.RESTConfig.Host, c.Name):
		t.Fatal("failed")
	}
}

func TestTestsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := &fakeBackend{}
		shared := &Shared{Options: Options{FromSnapshot: "seeded"}, KeepPods: true, backend: fake}
		shared.Run(tests(func() {
			finish := make(chan struct{})
			for i, name := range []string{"TestA", "TestAB", "TestB"} {
				go runTest(name, func(user testing.TB) {
					shared.Use(user)
					<-finish
				})
				synctest.Wait()
				if len(fake.calls) != 1 {
					t.Errorf("with %d tests waiting, the calls are %q", i, fake.calls)
				}
			}
			close(finish)
			synctest.Wait()
		}))
		calls := strings.Join(fake.calls, " ")
		if calls != "create1 reset1 reset1 delete1" || fake.created.FromSnapshot != "seeded" || !fake.reset.KeepPods {
			t.Errorf("got %+v", fake)
		}
	})
}

func TestMisuseFailsInsteadOfLeakingOrHanging(t *testing.T) {
	shared := &Shared{backend: &fakeBackend{}}
	use := func(user testing.TB) { shared.Use(user) }
	if said := runTest("TestA", use); !strings.Contains(said, "TestMain") {
		t.Errorf("without Run: %q", said)
	}
	shared.Run(tests(func() {
		runTest("TestA", func(user testing.TB) {
			use(user)
			for _, name := range []string{"TestA", "TestA/sub"} {
				if said := runTest(name, use); !strings.Contains(said, "TestA has the shared cluster already") {
					t.Errorf("%s: %q", name, said)
				}
			}
		})
	}))
}
