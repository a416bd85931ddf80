package cabundle

import (
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"strings"
)

// SubjectHash is the name under which OpenSSL looks for a CA in a directory, as 'openssl x509 -hash' prints it.
func SubjectHash(certificate *x509.Certificate) (string, error) {
	var subject pkix.RDNSequence
	if _, err := asn1.Unmarshal(certificate.RawSubject, &subject); err != nil {
		return "", err
	}
	sum := sha1.New()
	for _, set := range subject {
		for i, attribute := range set {
			if text, ok := attribute.Value.(string); ok {
				set[i].Value = asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte(canonical(text))}
			}
		}
		encoded, err := asn1.Marshal(set)
		if err != nil {
			return "", err
		}
		sum.Write(encoded)
	}
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(sum.Sum(nil))), nil
}

// canonical folds case and spaces, but only those of ASCII.
func canonical(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" \t\n\v\f\r", r) })
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.Join(words, " "))
}
