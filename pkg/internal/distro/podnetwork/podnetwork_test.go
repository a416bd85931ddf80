package podnetwork

import (
	"net/netip"
	"testing"
)

func TestNthRange(t *testing.T) {
	for _, test := range []struct {
		subnet      string
		bits, index int
		want        string
	}{
		{"10.244.0.0/16", 24, 0, "10.244.0.0/24"},
		{"10.244.0.0/16", 24, 255, "10.244.255.0/24"},
		{"10.244.0.0/16", 24, 256, ""},
		{"10.244.0.0/16", 26, 5, "10.244.1.64/26"},
		{"10.244.0.0/25", 24, 0, ""},
		{"255.255.255.0/24", 24, 1, ""},
		{"fd00:10:244::/56", 64, 17, "fd00:10:244:11::/64"},
	} {
		got, ok := nthRange(netip.MustParsePrefix(test.subnet), test.bits, test.index)
		if ok != (test.want != "") || (ok && got.String() != test.want) {
			t.Errorf("%+v: got %v, %v", test, got, ok)
		}
	}
}
