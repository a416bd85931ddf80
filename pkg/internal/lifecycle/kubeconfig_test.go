package lifecycle

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"testing"
)

func TestTheKubeconfigGetsTheFirstAddressThatWorks(t *testing.T) {
	// A candidate works if it accepts its server's certificate.
	candidate := func(works bool) (entries []byte, url string) {
		server := httptest.NewUnstartedServer(nil)
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
			contexts: [{name: c, context: {cluster: c}}],
			clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: %v}}]}`, server.URL, works), server.URL
	}
	for works, want := range map[[2]bool]int{{true, true}: 0, {false, true}: 1, {false, false}: 0} {
		candidates, urls := make([][]byte, 2), make([]string, 2)
		for i := range works {
			candidates[i], urls[i] = candidate(works[i])
		}
		entries, server, reachable := firstReachable(t.Context(), candidates)
		if !bytes.Equal(entries, candidates[want]) || server != urls[want] || reachable != works[want] {
			t.Errorf("%v: got %s of %q; reachable: %v", works, server, urls, reachable)
		}
	}
}
