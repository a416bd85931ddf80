// Package cabundle reads users' CA certificates.
package cabundle

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/input/bom"
	"github.com/kindlike/kindlike/pkg/internal/input/limit"
)

const (
	// MaxFileSize has room for all public CAs, even in UTF-16 and with a description of each.
	MaxFileSize = 4 << 20
	// MaxSize is for all of a cluster's certificates in DER. Every node's record has them.
	MaxSize = 1 << 20

	// Remedy is for a certificate that was signed by an unknown authority.
	Remedy = "if that is your company's CA, give it with --trusted-ca or trustedCAs"

	begin = "-----BEGIN CERTIFICATE-----"
)

var (
	// pemBlock also takes blocks that are indented or run together, which encoding/pem would pass over in silence.
	pemBlock = regexp.MustCompile(begin + `([^-]*)(-----END CERTIFICATE-----)?`)
	// pkcs7 matches a .p7b file in PEM, and signedData is the object identifier near the start of one in DER.
	pkcs7      = regexp.MustCompile(`-----BEGIN (PKCS7|CMS)-----`)
	signedData = []byte{0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x07, 0x02}
)

// Bundle is a set of certificates. Its order does not depend on theirs in the files.
type Bundle []*x509.Certificate

// IsInline tells an entry that is PEM text from one that names a file.
func IsInline(entry string) bool { return strings.Contains(entry, "-----BEGIN") }

// Read takes entries that are files or PEM text. locate names an entry in errors.
func Read(entries []string, locate func(index int) string) (all Bundle, _ error) {
	size := 0
	for i, entry := range entries {
		found, err := readEntry(entry)
		all = append(all, found...)
		size += found.size()
		if size > MaxSize {
			err = limit.ExceededBytes(MaxSize, "of certificates with those before it", "give only your own CAs")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", locate(i), err)
		}
	}
	return all.sorted(), nil
}

func readEntry(entry string) (Bundle, error) {
	if IsInline(entry) {
		return Parse([]byte(entry))
	}
	var data []byte
	file, err := os.Open(entry)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name a file of certificates in PEM or DER", err)
	}
	found, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", entry, err)
	}
	return found, nil
}

// Parse takes PEM or DER. It leaves out whatever else PEM text has, such as a private key.
func Parse(data []byte) (Bundle, error) {
	if len(data) > MaxFileSize {
		return nil, limit.ExceededBytes(MaxFileSize, "", "give only your own CAs")
	}
	text, err := bom.Decode(data)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(text, []byte(begin)) {
		return parsePEM(text)
	}
	found, err := x509.ParseCertificates(data)
	switch {
	case err == nil && len(found) > 0:
		return found, nil
	case pkcs7.Match(text):
		return nil, errors.New("is PKCS #7; convert it with 'openssl pkcs7 -print_certs'")
	case bytes.Contains(data, signedData):
		return nil, errors.New("is PKCS #7; convert it with 'openssl pkcs7 -inform DER -print_certs'")
	}
	return nil, errors.New("has no certificate that can be read; give the CA's certificate in PEM or DER")
}

func parsePEM(text []byte) (found Bundle, _ error) {
	for i, block := range pemBlock.FindAllSubmatch(text, -1) {
		var certificate *x509.Certificate
		der, err := base64.StdEncoding.AppendDecode(nil, bytes.Join(bytes.Fields(block[1]), nil))
		if len(block[2]) == 0 {
			err = errors.New("it has no END line")
		} else if err == nil {
			certificate, err = x509.ParseCertificate(der)
		}
		if err != nil {
			return nil, fmt.Errorf("has a damaged certificate, number %d (%w); export it again", i+1, err)
		}
		found = append(found, certificate)
	}
	return found, nil
}

func (b Bundle) sorted() Bundle {
	slices.SortFunc(b, func(x, y *x509.Certificate) int { return bytes.Compare(x.Raw, y.Raw) })
	return slices.CompactFunc(b, (*x509.Certificate).Equal)
}

func (b Bundle) size() (size int) {
	for _, each := range b {
		size += len(each.Raw)
	}
	return size
}

// PEM returns each certificate as an entry that [Read] takes.
func (b Bundle) PEM() (entries []string) {
	for _, each := range b {
		entries = append(entries, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: each.Raw})))
	}
	return entries
}
