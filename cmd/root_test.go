package cmd

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func runCommand(t *testing.T, stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errOut strings.Builder
	status = (&app{stdin: strings.NewReader(stdin), stdout: &out, stderr: &errOut}).run(t.Context(), args)
	return status, out.String(), errOut.String()
}

func TestStreamsAndStatus(t *testing.T) {
	inEmptyHome(t)
	const stdin = "kind: Cluster\napiVersion: kindlike/v1alpha1\nname: From_File\nnodes: [{}]"
	for _, test := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"version", 0, "kindlike v" + version + " go", ""},
		{"version -q", 0, version + "\n", ""},
		{"-v version", 0, "kindlike v", ""},
		{"--version", 0, "kindlike version " + version, ""},
		{"completion zsh", 0, "#compdef kindlike", ""},
		{"create --help", 0, "Usage:", ""},
		{"", 1, "Usage:", "needs a subcommand"},
		{"create", 1, "Usage:", "needs a subcommand"},
		{"completion", 1, "Usage:", "needs a subcommand"},
		{"get clustrs", 1, "", `did you mean "clusters"?`},
		{"creat cluster -n x", 1, "", `unknown command "creat" for 'kindlike'; did you mean "create"?`},
		{"-n x get clustres -o wide", 1, "", `unknown command "clustres" for 'kindlike get'; did you mean "clusters"?`},
		{"completion zhs --no-descriptions", 1, "", `unknown command "zhs"`},
		{"delete nod --help", 1, "", `did you mean "node"?`},
		{"help statsu", 1, "", `did you mean "status"`},
		{"help get nodes", 0, "Examples:", ""},
		{"frobnicate", 1, "", "see 'kindlike --help'"},
		{"-q frobnicate", 1, "", ""},
		{"get --nope", 1, "", "unknown flag: --nope"},
		{"create cluster --wrokers 2", 1, "", `unknown flag: --wrokers; did you mean "--workers"?`},
		{"create cluster --provider SSH --workers 1", 1, "", "--workers is not supported with --provider"},
		{"create cluster --worker-host a --control-planes 1", 1, "", "--control-planes is not supported with --provider ssh"},
		{"create cluster --config - --worker-host a", 1, "", "lists the nodes already"},
		{"get clusters -o yaml", 1, "", "choose name, wide or json"},
		{"get clusters", 1, "", "ERROR: no Docker engine answers"},
		{"get clusters -q", 1, "", ""},
		{"create cluster --frobnicate", 1, "", "see 'kindlike create cluster --help'"},
		{"create cluster --control-planes 0", 1, "", "at least 1"},
		{"create cluster --workers -1", 1, "", "0 or more"},
		{"create cluster --workers 250", 1, "", "limit is 250"},
		{"create cluster --timeout 0", 1, "", "positive"},
		{"create cluster --config - --workers 1", 1, "", "lists the nodes already"},
		{"create cluster --config -", 1, "", `<stdin>:3: name: "From_File"`},
		{"create cluster --config - --name From_Flag", 1, "", `name: "From_Flag"`},
		{"create cluster --config missing.yaml", 1, "", "missing.yaml"},
		{"create cluster --wait 1m --no-wait", 1, "", "contradict"},
		{"create cluster --dry-run --workers 1 --wait 5m", 0, "Joining workers: kind-worker", ""},
		{"create cluster --dry-run --kubernetes-version 1.34.3", 0, "control-plane, Kubernetes v1.34.3\n", ""},
		{"create cluster --dry-run -v 2", 0, "kind: ClusterConfiguration", ""},
		{"create cluster --dry-run --node-cpu 2 -v 2", 0, "config-dir", ""},
		{"create cluster --workers 1 --node-memory 2g", 1, "", `nodes[1].resources.memory: "2g" is not a size`},
		{"create cluster --registry 5002", 1, "", "--registry=5002"},
		{"create cluster --registry=0", 1, "", "1 to 65535"},
		{"create cluster --dry-run --registry --load-balancer", 0, "Connecting the registry localhost:5001", ""},
		{"create cluster --port 80", 1, "", "--port 80: write HOST:NODE"},
		{"create cluster --port 80:70000", 1, "", "is not a port"},
		{"create cluster --port 80:80/icmp", 1, "", "is not a port"},
		{"create cluster --port box:80:80", 1, "", "not an IP address"},
		{"create cluster --volume data:data", 1, "", "absolute path"},
		{"create cluster --provider podman", 1, "", "no Podman engine answers"},
		{"build node-image --provider ssh", 1, "", "choose docker or podman"},
		{"delete registry x", 1, "", "is not a registry"},
		{"forward add 80", 1, "", "a local port and its target"},
		{"forward add 80 web:80:80", 1, "", "is not a target"},
		{"forward add 80 job/web", 1, "", "choose a kind among"},
		{"forward add 80 deploy/../secrets/a", 1, "", "is no name of Kubernetes"},
		{"forward add 80 Deployments.apps/web.v2:http", 1, "", "no Docker engine answers"},
		{"forward add 80 30080 --namespace a", 1, "", "no namespace"},
		{"doctor", 1, "start Docker", ""},
		{"load image-archive - missing.tar", 1, "", "missing.tar"},
		{"delete cluster demo", 1, "", "--name demo"},
		{"delete clusters", 1, "", "--all"},
		{"delete clusters a -A", 1, "", "either"},
		{"exec node ls", 1, "", "after '--'"},
	} {
		status, stdout, stderr := runCommand(t, stdin, strings.Fields(test.args)...)
		has := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
		if status != test.status || !has(stdout, test.stdout) || !has(stderr, test.stderr) {
			t.Errorf("kindlike %s: status %d, stdout %q, stderr %q", test.args, status, stdout, stderr)
		}
	}
}

func TestNamePrecedence(t *testing.T) {
	inEmptyHome(t)
	for _, test := range []struct{ flag, variable, file, want string }{
		{"a", "b", "c", "a"}, {"", "b", "c", "b"}, {"", "", "c", "c"}, {"", "", "", "kind"},
	} {
		t.Setenv(nameVariable, test.variable)
		file := "kind: Cluster\napiVersion: kindlike/v1alpha1\nname: " + test.file
		_, stdout, stderr := runCommand(t, file, "create", "cluster", "--dry-run", "--config=-", "--name="+test.flag)
		if !strings.HasPrefix(stdout, fmt.Sprintf("Cluster %q", test.want)) {
			t.Errorf("%+v: got %q, %q", test, stdout, stderr)
		}
	}
}

func TestAnUnknownProviderGetsOneErrorWithTheChoices(t *testing.T) {
	inEmptyHome(t)
	const file = "kind: Cluster\napiVersion: kindlike/v1alpha1\nprovider: shh"
	for args, place := range map[string]string{
		"create cluster --provider shh":                        "",
		"create cluster --provider shh --control-plane-host a": "",
		"apply --provider shh --config -":                      "",
		"doctor --provider shh":                                "",
		"create cluster --config -":                            "<stdin>:3: ",
		"create cluster --config - --workers 1 --dry-run":      "<stdin>:3: ",
		"apply --config -":                                     "<stdin>:3: ",
	} {
		want := "ERROR: " + place + `provider: "shh" is not one of ["docker" "podman" "ssh"`
		if _, stderr := runFailing(t, file, args); !strings.HasPrefix(stderr, want) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%s: got %q", args, stderr)
		}
	}
}

func TestBareVerbosityLeavesOtherArgumentsAlone(t *testing.T) {
	got := allowBareVerbosity(strings.Fields("-v 2 -v exec n -- grep -v x"))
	if want := strings.Fields("-v 2 -v=1 exec n -- grep -v x"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
