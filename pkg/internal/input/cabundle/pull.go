package cabundle

import "regexp"

// containerd passes its errors on as text alone.
var untrustedPull = regexp.MustCompile(`failed to pull and unpack image.*x509: certificate signed by unknown authority`)

// IsUntrustedPull reports whether a message tells of a node's pull that lacked a CA.
func IsUntrustedPull(message string) bool { return untrustedPull.MatchString(message) }
