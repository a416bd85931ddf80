package clustertest

import "testing"

func TestAPanicCountsAsAFailure(t *testing.T) {
	if panicking() {
		t.Error("a panic was seen before there was one")
	}
	defer func() {
		if seen := panicking(); recover() == nil || !seen {
			t.Error("the panic was not seen")
		}
	}()
	panic("in a test")
}
