package checksum

import (
	"strings"
	"testing"
)

func TestFind(t *testing.T) {
	right, wrong := strings.Repeat("ab", 32), strings.Repeat("0", 64)
	signed := "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n" +
		wrong + "  runc.arm64\n" + right + "  runc.amd64\n-----BEGIN PGP SIGNATURE-----\n"
	for text, want := range map[string]string{
		right:                               right,
		strings.ToUpper(right) + "\r\n":     right,
		right + "  runc.amd64\n":            right,
		right + " *./runc.amd64\n":          right,
		wrong + "  runc.amd64.asc\n":        "",
		"<html>Sign in to the proxy</html>": "",
		signed:                              right,
	} {
		if got, err := Find(text, "runc.amd64"); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
