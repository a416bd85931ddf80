package transcript

import (
	"fmt"
	"strings"
	"testing"
)

func TestQuoteShowsTheEndWithoutSecretsOrCodes(t *testing.T) {
	var tail Tail
	for i := range 20_000 {
		_, _ = fmt.Fprintln(&tail, "line", i)
	}
	_, _ = fmt.Fprint(&tail, "\x1b[0;32mtoken\x1b[0m abcdef.01234")
	_, _ = fmt.Fprint(&tail, "56789abcdef\r\n")
	got := tail.Quote()
	const first, last = "\n  | line 19981\n", "\n  | token abcdef.[removed by kindlike]"
	if !strings.HasPrefix(got, first) || !strings.HasSuffix(got, last) {
		t.Errorf("got %q", got)
	}
}
