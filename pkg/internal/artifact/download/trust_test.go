package download

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kindlike/kindlike/pkg/internal/input/cabundle"
)

func TestDownloadsTrustOnlyTheCAsOfTheirOwnCommand(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ctx, done := WithRoute(t.Context(), nil, func() Route { return Route{} })
	defer done()
	for _, cas := range []cabundle.Bundle{nil, {server.Certificate()}, nil} {
		if err := Trust(ctx, cas); err != nil {
			t.Fatal(err)
		}
		_, err := Downloader{}.Text(ctx, server.URL)
		if (err == nil) != (cas != nil) || (err != nil && !strings.Contains(err.Error(), "--trusted-ca")) {
			t.Errorf("with %d CAs: %v", len(cas), err)
		}
		if _, err := (Downloader{}).Text(t.Context(), server.URL); err == nil {
			t.Errorf("another command trusts the %d CAs too", len(cas))
		}
	}
}
