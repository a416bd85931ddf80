package distro

import (
	"fmt"
	"strings"
	"testing"
)

func TestKeysDoNotPrint(t *testing.T) {
	keys := &SharedPKI{Server: "ca", Client: "ca", Etcd: "etcd/ca"}
	access, err := keys.GeneratePKI()
	if err != nil {
		t.Fatal(err)
	}
	files := keys.KeyFiles()
	if !strings.Contains(string(files[1].Data), "PRIVATE KEY") {
		t.Fatalf("%s is no key", files[1])
	}
	for _, verb := range []string{"%s", "%v"} {
		// This is how the verb shows these bytes.
		sign := strings.Trim(fmt.Sprintf(verb, []byte("PRIVATE KEY")), "[]")
		if shown := fmt.Sprintf(verb, []any{keys, keys.Signer, access, files}); strings.Contains(shown, sign) {
			t.Errorf("%s shows a key: %s", verb, shown)
		}
	}
}
