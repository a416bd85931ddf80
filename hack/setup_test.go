// Package hack holds the tests of the set-up scripts, which run among stub commands.
package hack

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// machine is a Debian with Docker and Go, and no other package.
type machine struct {
	*testing.T
	dir string
}

func newMachine(t *testing.T) machine {
	m := machine{t, t.TempDir()}
	m.check(os.CopyFS(filepath.Join(m.dir, "hack"), os.DirFS(".")))
	m.check(os.Mkdir(filepath.Join(m.dir, "bin"), 0o755))
	for _, name := range []string{"bash", "env", "dirname", "grep", "tee", "mktemp", "rm"} {
		path, err := exec.LookPath(name)
		m.check(err)
		m.check(os.Symlink(path, filepath.Join(m.dir, "bin", name)))
	}
	for _, name := range []string{"go", "docker", "dpkg-query", "apt-get", "micromamba"} {
		m.stub(name, "")
	}
	m.stub("apt-cache", "echo offered")
	m.stub("sudo", `exec "$@"`)
	return m
}

func (m machine) check(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

// stub makes a command that records how it was called in $CALLS, and then runs script.
func (m machine) stub(name, script string) {
	text := "#!/bin/sh\necho \"" + name + " $*\" >>\"$CALLS\"\n" + script + "\n"
	m.check(os.WriteFile(filepath.Join(m.dir, "bin", name), []byte(text), 0o755))
}

// run returns the calls of the stubs, and whether the script succeeded.
func (m machine) run(script string, args ...string) (calls string, ok bool) {
	log := filepath.Join(m.dir, "calls")
	command := exec.Command(filepath.Join(m.dir, "hack", script), args...)
	command.Env = []string{"PATH=" + filepath.Join(m.dir, "bin"), "CALLS=" + log}
	output, runErr := command.CombinedOutput()
	m.Logf("%s", output)
	noted, err := os.ReadFile(log)
	m.check(err)
	return string(noted), runErr == nil
}

func TestAnEngineThatAnswersNeedsNoRootAndNoPackage(t *testing.T) {
	if calls, ok := newMachine(t).run("setup.sh", "engine"); !ok || calls != "docker version\n" {
		t.Errorf("succeeded: %v, with\n%s", ok, calls)
	}
}

func TestTheTestsGetAllTheirTools(t *testing.T) {
	calls, ok := newMachine(t).run("setup.sh")
	for _, tool := range []string{"shellcheck", "nftables", "openssh-client", "gcc", "mmdebstrap", "aardvark-dns"} {
		installed := false
		for call := range strings.Lines(calls) {
			installed = installed || (strings.HasPrefix(call, "apt-get install") && strings.Contains(call, tool))
		}
		if !ok || !installed || !strings.Contains(calls, "podman=") {
			t.Fatalf("%s: succeeded: %v, with\n%s", tool, ok, calls)
		}
	}
}

func TestHelmAndPostgreSQLAreInstalledOnlyWhenAskedForAndMissing(t *testing.T) {
	if calls, _ := newMachine(t).run("setup.sh"); strings.Contains(calls, "postgresql") {
		t.Errorf("every run of the tests installs them:\n%s", calls)
	}
	m := newMachine(t)
	first, ok := m.run("setup.sh", "database")
	if !ok || !strings.Contains(first, "kubernetes-helm=") || strings.Contains(first, "apt-get") {
		t.Fatalf("succeeded: %v, with\n%s", ok, first)
	}
	installed := filepath.Join(m.dir, "bin", "tools", "database", "bin")
	m.check(os.MkdirAll(installed, 0o755))
	for _, name := range []string{"helm", "postgres"} {
		m.check(os.WriteFile(filepath.Join(installed, name), nil, 0o755))
	}
	if calls, ok := m.run("setup.sh", "database"); !ok || calls != first {
		t.Errorf("a second run succeeded: %v, with\n%s", ok, calls)
	}
}

func TestUpInstallsThePackagesToolsOnlyIfTheBuildLacksThem(t *testing.T) {
	// The build's own words are checked in TestMissingToolsAreNamedAsMakeUpExpects.
	const lacksTools = `{ echo "ERROR: upstream cannot be reached. the packages source needs mmdebstrap" >&2; exit 1; }`
	for name, test := range map[string]struct {
		build             string
		installs, creates bool
	}{
		"upstream answers":    {"true", false, true},
		"there is no way out": {`grep -q "install.*mmdebstrap" "$CALLS" || ` + lacksTools, true, true},
		"tools do not help":   {lacksTools, true, false},
		"a download breaks":   {`echo "ERROR: the download broke off" >&2; exit 1`, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.stub("kindlike", `if [ "$1" = build ]; then `+test.build+"; fi")
			calls, ok := m.run("up.sh")
			if ok != test.creates || strings.Contains(calls, "kindlike create cluster") != test.creates ||
				strings.Contains(calls, "apt-get") != test.installs || strings.Contains(calls, "shellcheck") {
				t.Errorf("succeeded: %v, with\n%s", ok, calls)
			}
		})
	}
}
