package nodefiles

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

func TestOnlyDockerHubsCredentialsAreFiledUnderItsOtherName(t *testing.T) {
	t.Setenv("LOGIN", "me:pa:ss")
	for name, want := range map[string]string{
		"docker.io": "index.docker.io", "docker.io.corp.example": "docker.io.corp.example",
		"docker.io:5000": "docker.io:5000", "docker.iota.example": "docker.iota.example", "my.docker.io": "my.docker.io",
	} {
		registries := []config.Registry{{Name: name, CredentialsEnv: "LOGIN"}}
		files, err := Registries(&config.Cluster{Registries: registries}, RegistryDir)
		if err != nil {
			t.Fatal(err)
		}
		var stored struct{ Auths map[string]auth }
		if err := json.Unmarshal(files[len(files)-1].Data, &stored); err != nil {
			t.Fatal(err)
		}
		if !maps.Equal(stored.Auths, map[string]auth{want: {"me", "pa:ss"}}) {
			t.Errorf("%s is filed under %q", name, slices.Collect(maps.Keys(stored.Auths)))
		}
	}
}

func TestACredentialsFileMayHaveAByteOrderMark(t *testing.T) {
	const want = `{"auths":{"r":{"username":"é","password":"p"}}}`
	for encoding, content := range map[string]string{
		"no mark":  "é:p\n",
		"UTF-8":    "\ufeffé:p\r\n",
		"UTF-16LE": "\xff\xfe\xe9\x00:\x00p\x00\r\x00\n\x00",
		"UTF-16BE": "\xfe\xff\x00\xe9\x00:\x00p",
	} {
		file := filepath.Join(t.TempDir(), "credentials")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		files, err := Registries(&config.Cluster{Registries: []config.Registry{{Name: "r", CredentialsFile: file}}}, "/")
		if got := string(files[len(files)-1].Data); got != want || err != nil {
			t.Errorf("%s: got %s, %v", encoding, got, err)
		}
	}
}

// holder is a node with one file.
type holder struct {
	node.Absent
	data []byte
}

func (h holder) ReadFile(context.Context, string) ([]byte, error) { return h.data, nil }

func TestVariablesAreReadBackAsTheyWereWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`\`, `"`, "$", "`", "\n", "=", "a", "é", " ", "B=\"", "\"\n"}
	for range 500 {
		written := Variables{}
		for _, name := range []string{"A", "B", "c"} {
			var value string
			for range random.IntN(7) {
				value += pieces[random.IntN(len(pieces))]
			}
			written[name] = secret.New(value)
		}
		data := written.File(EnvPath)[0].Data
		read, err := ReadVariables(t.Context(), holder{data: data}, EnvPath)
		if err != nil || !reflect.DeepEqual(read, written) {
			t.Fatalf("%q is read as something else: %v", data, err)
		}
	}
}
