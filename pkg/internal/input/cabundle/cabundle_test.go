package cabundle

import (
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func sample(t *testing.T, name string) (text string, certificate *x509.Certificate) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	if found, _ := Parse(data); len(found) == 1 {
		certificate = found[0]
	}
	return string(data), certificate
}

func read(t *testing.T, contents ...string) (Bundle, error) {
	var files []string
	for _, content := range contents {
		files = append(files, filepath.Join(t.TempDir(), "ca"))
		if err := os.WriteFile(files[len(files)-1], []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return Read(files, func(i int) string { return fmt.Sprint("entry ", i) })
}

func TestFilesAsUsersSaveThemGiveTheSameCertificates(t *testing.T) {
	a, first := sample(t, "plain.pem")
	b, second := sample(t, "unusual.pem")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + b)
	const key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
	for name, files := range map[string][]string{
		"two files":           {b, a},
		"DER":                 {string(first.Raw), string(second.Raw)},
		"DER, joined":         {string(first.Raw) + string(second.Raw)},
		"repeated":            {a + b + a, string(second.Raw)},
		"Windows":             {strings.ReplaceAll(a+b, "\n", "\r\n")},
		"UTF-16":              {utf16},
		"joined with marks":   {"\ufeff" + a + "\ufeff" + b},
		"joined with no line": {strings.TrimSpace(a) + b},
		"indented":            {strings.ReplaceAll("\n"+a+b, "\n", "\n    ")},
		"on one line":         {strings.ReplaceAll(a+b, "\n", " ")},
		"with notes and key":  {"subject=M\xfcller\n" + a + key + "# Root - 2\n" + b},
	} {
		got, err := read(t, files...)
		if err != nil || !slices.Equal(slices.Sorted(slices.Values(got.PEM())), []string{min(a, b), max(a, b)}) {
			t.Errorf("%s: got %q, and %v", name, got.PEM(), err)
		}
		if again, err := Read(got.PEM(), nil); err != nil || !slices.Equal(again.PEM(), got.PEM()) {
			t.Errorf("%s: as text, they are read as %q, and %v", name, again.PEM(), err)
		}
	}
}

func TestBadFilesAreRefusedWithTheCause(t *testing.T) {
	a, certificate := sample(t, "plain.pem")
	p7b, _ := sample(t, "plain.p7b")
	for _, test := range []struct{ content, want string }{
		{"", "has no certificate"},
		{"<html>Sign in</html>", "has no certificate"},
		{string(certificate.Raw[:100]), "has no certificate"},
		{a + a[:200], "number 2 (it has no END line)"},
		{a[:200] + a, "number 1 (it has no END line)"},
		{a + a[:100] + a[165:], "damaged certificate, number 2"},
		{p7b, "openssl pkcs7 -inform DER -print_certs"},
		{"-----BEGIN PKCS7-----\n", "openssl pkcs7 -print_certs"},
		{strings.Repeat(" ", MaxFileSize) + a, "more than 4 MiB"},
		{strings.Repeat(a, MaxSize/len(certificate.Raw)), "more than 1 MiB of certificates"},
	} {
		_, err := read(t, a, test.content)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "entry 1: ") || !strings.Contains(text, test.want) {
			t.Errorf("%.40q: got %v; want %q", test.content, err, test.want)
		}
	}
}

func TestACutFileLosesNoCertificateInSilence(t *testing.T) {
	a, _ := sample(t, "plain.pem")
	b, _ := sample(t, "unusual.pem")
	random := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		from := len(a) + len(begin) + random.IntN(len(b)-len(begin))
		whole := a + b
		cut := whole[:from] + whole[from+random.IntN(len(whole)-from+1):]
		if got, err := Parse([]byte(cut)); err == nil && !slices.Equal(got.PEM(), []string{a, b}) {
			t.Fatalf("%q is read as %q", cut, got.PEM())
		}
	}
}

// The hashes are from 'openssl x509 -hash'. The second subject has capitals, spaces, umlauts and a set of two.
func TestSubjectHashIsOpenSSLs(t *testing.T) {
	for name, want := range map[string]string{"plain.pem": "2ea8c67d", "unusual.pem": "c4e5521a"} {
		_, certificate := sample(t, name)
		if got, err := SubjectHash(certificate); got != want || err != nil {
			t.Errorf("%s: got %s, and %v; want %s", name, got, err, want)
		}
	}
}
