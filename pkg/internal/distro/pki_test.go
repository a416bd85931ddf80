package distro

import (
	"fmt"
	"strings"
	"testing"
)

func TestKeysDoNotPrint(t *testing.T) {
	keys, err := PKILayout{Server: "ca", Client: "ca", Etcd: "etcd/ca"}.GeneratePKI()
	if err != nil {
		t.Fatal(err)
	}
	files := keys.Files
	if !strings.Contains(string(files[1].Data), "PRIVATE KEY") {
		t.Fatalf("%s is no key", files[1])
	}
	for _, verb := range []string{"%s", "%v"} {
		// This is how the verb shows these bytes.
		sign := strings.Trim(fmt.Sprintf(verb, []byte("PRIVATE KEY")), "[]")
		shown := fmt.Sprintf(verb, []any{keys, *keys, keys.ClientCA, keys.Credentials, files})
		if strings.Contains(shown, sign) {
			t.Errorf("%s shows a key: %s", verb, shown)
		}
	}
}
