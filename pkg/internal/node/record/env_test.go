package record

import (
	"archive/tar"
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
)

// disk is a node that keeps the one file that it is sent.
type disk struct {
	node.Absent
	data []byte
}

func (d *disk) Run(_ context.Context, command node.Command) (err error) {
	archive := tar.NewReader(command.Stdin)
	if _, err := archive.Next(); err != nil {
		return err
	}
	d.data, err = io.ReadAll(archive)
	return err
}

func (d *disk) ReadFile(context.Context, string) ([]byte, error) { return d.data, nil }

func readFixture(t *testing.T, name string) Record {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	r, err := Read(t.Context(), &disk{data: data})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// store returns what a node holds of r, and what it gives back.
func store(t *testing.T, r Record) (string, Record) {
	t.Helper()
	n := &disk{}
	if err := Write(t.Context(), n, r); err != nil {
		t.Fatal(err)
	}
	back, err := Read(t.Context(), n)
	if err != nil {
		t.Fatal(err)
	}
	return string(n.data), back
}

func TestEnvIsNotStoredAndAChangeIsStillNoticed(t *testing.T) {
	env := map[string]string{"A": "hunter2", "B": ""}
	fresh := readFixture(t, "v1.json").With(Node{Config: config.Node{Name: "kind-worker"}})
	fresh.Nodes[0].Config.Env, fresh.InitNode.Env = env, env
	records := map[string]Record{"new": fresh, "v1": readFixture(t, "v1-env.json"), "v2": readFixture(t, "v2.json")}
	for name, r := range records {
		stored, back := store(t, r)
		if strings.Contains(stored, "hunter2") || back.FormatVersion != 2 {
			t.Errorf("%s is stored as %s", name, stored)
		}
		for _, r := range []Record{r, back} {
			with, without := r.Nodes[0], r.Nodes[1]
			if !with.HasEnv(env) || !without.HasEnv(nil) || !without.HasEnv(map[string]string{}) || without.HasEnv(env) {
				t.Errorf("%s does not know its nodes' env", name)
			}
			for _, other := range []map[string]string{nil, {"A": "hunter2"}, {"A": "hunter3", "B": ""}} {
				if with.HasEnv(other) {
					t.Errorf("%s misses the change to %v", name, other)
				}
			}
		}
	}
	if fresh.Nodes[0].Config.Env["A"] != "hunter2" {
		t.Error("Write has changed its caller's record")
	}
}

func TestVersion1IsWrittenAsVersion2WithNothingLost(t *testing.T) {
	old := readFixture(t, "v1.json")
	_, back := store(t, old)
	if back.FormatVersion != 2 || back.CreateTimeoutSeconds != 0 || encoded(t, back) != encoded(t, old) {
		t.Errorf("got %+v", back)
	}
	migrated, want := readFixture(t, "v1-env.json"), readFixture(t, "v2.json")
	migrated.CreateTimeoutSeconds = 600
	if encoded(t, migrated) != encoded(t, want) {
		t.Errorf("got %+v, want %+v", migrated, want)
	}
}

func encoded(t *testing.T, r Record) string {
	t.Helper()
	data, err := r.encode()
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestARecordComesBackAsItWasStored(t *testing.T) {
	parsed, err := config.Parse(strings.NewReader(`{kind: Cluster, apiVersion: kindlike/v1alpha1, distro: k3s, 
		distroConfig: {b: 1.50, a: [x]},
		networking: {dnsSearch: []}, featureGates: {}, nodes: [{name: aa, env: {A: b}, labels: {}}]}`), "file")
	if err != nil {
		t.Fatal(err)
	}
	r := Record{Generation: 2, Config: parsed.WithDefaults(), Nodes: []Node{{Config: parsed.Nodes[0], Phase: Member}}}
	r.Config.Nodes = nil
	if _, back := store(t, r); encoded(t, back) != encoded(t, r) {
		t.Error("a record differs from what a node gives back of it")
	}
}
