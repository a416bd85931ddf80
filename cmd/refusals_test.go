package cmd

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/cluster"
)

// inEmptyHome moves the test to an empty directory, and returns the address of an engine that is not there.
func inEmptyHome(t *testing.T) (socket string) {
	dir := t.TempDir()
	t.Chdir(dir)
	socket = "unix://" + filepath.Join(dir, "none.sock")
	t.Setenv("DOCKER_HOST", socket)
	t.Setenv("CONTAINER_HOST", socket)
	t.Setenv("KUBECONFIG", filepath.Join(dir, "kubeconfig"))
	t.Setenv("KINDLIKE_CONFIG_DIR", filepath.Join(dir, "config"))
	t.Setenv("KINDLIKE_CACHE_DIR", filepath.Join(dir, "cache"))
	t.Setenv("KINDLIKE_DATA_DIR", filepath.Join(dir, "data"))
	for _, variable := range []string{"KIND_CLUSTER_NAME", "KIND_EXPERIMENTAL_PROVIDER", "KINDLIKE_SOURCE"} {
		t.Setenv(variable, "")
	}
	return socket
}

// runFailing runs a command that must exit with status 1.
func runFailing(t *testing.T, stdin, args string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	command := &app{stdin: strings.NewReader(stdin), stdout: &out, stderr: &errOut}
	if status := command.run(t.Context(), strings.Fields(args)); status != 1 {
		t.Errorf("kindlike %s: status %d, stderr %q", args, status, &errOut)
	}
	return out.String(), errOut.String()
}

func expectCreateRefused(t *testing.T, stdin, flags string, want ...string) {
	t.Helper()
	stdout, stderr := runFailing(t, stdin, "create cluster "+flags)
	for _, part := range want {
		if stdout != "" || !strings.Contains(stderr, part) {
			t.Errorf("%s: want %q, got stdout %q, stderr %q", flags, part, stdout, stderr)
		}
	}
}

func TestCreateRefusesWithCauseAndRemedy(t *testing.T) {
	socket := inEmptyHome(t)
	const stdin = "kind: Cluster\napiVersion: kindlike/v1alpha1\nmanifests: [nowhere.yaml]"
	long := strings.Repeat("a", 50)
	for flags, want := range map[string][]string{
		"--name=Demo":    {"Demo", "lower-case"},
		"--name=a_b":     {"a_b", "lower-case"},
		"--name=-a":      {"-a", "at each end"},
		"--name=a..b":    {"a..b", "both sides of each '.'"},
		"--name=" + long: {long, "at most 49"},

		"--kubernetes-version 1.29.4":                 {"1.30"},
		"--source packages --kubernetes-version 1.36": {"1.30 to 1.34"},
		"--image x --kubernetes-version 1.34":         {"either"},

		"--source pakages": {"not a bundle"},
		"--config -":       {"manifests[0]", "nowhere.yaml"},
		"--name valid":     {"no Docker engine answers at " + socket, "start Docker"},
	} {
		expectCreateRefused(t, stdin, flags, want...)
		if kubeconfig, _ := os.ReadFile("kubeconfig"); len(kubeconfig) > 0 {
			t.Fatalf("%s: the kubeconfig was written: %s", flags, kubeconfig)
		}
	}
}

func TestCreateLeavesAnInvalidKubeconfigAlone(t *testing.T) {
	inEmptyHome(t)
	const invalid = "clusters: [oops"
	path := os.Getenv("KUBECONFIG")
	if err := os.WriteFile(path, []byte(invalid), 0o600); err != nil {
		t.Fatal(err)
	}
	expectCreateRefused(t, "", "", path, "not a valid kubeconfig")
	if after, err := os.ReadFile(path); string(after) != invalid {
		t.Errorf("the kubeconfig is now %q, %v", after, err)
	}
}

func TestDoctorExplainsASilentEngine(t *testing.T) {
	inEmptyHome(t)
	stdout, _ := runFailing(t, "", "doctor -o json")
	var findings []cluster.Finding
	if err := json.Unmarshal([]byte(stdout), &findings); err != nil || len(findings) == 0 {
		t.Fatalf("got %q, %v", stdout, err)
	}
	engine := findings[0]
	if engine.Check != "engine" || engine.Verdict != cluster.VerdictProblem {
		t.Errorf("got %+v", engine)
	}
	if !strings.Contains(engine.Remedy, "start Docker") {
		t.Errorf("the remedy is %q", engine.Remedy)
	}
}
