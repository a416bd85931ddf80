package jointoken

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kindlike/kindlike/pkg/internal/kube"
)

// secrets is an API server whose clock stands in 2001.
type secrets map[string]corev1.Secret

func (s secrets) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	name := path.Base(r.URL.Path)
	var answer any = metav1.Status{}
	switch r.Method {
	case http.MethodPatch:
		var object corev1.Secret
		if err := json.NewDecoder(r.Body).Decode(&object); err != nil {
			return nil, err
		}
		object.CreationTimestamp = metav1.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)
		s[name] = object
		answer = object
	case http.MethodGet:
		answer = corev1.SecretList{Items: slices.Collect(maps.Values(s))}
	case http.MethodDelete:
		if _, found := s[name]; !found {
			w.WriteHeader(http.StatusNotFound)
		}
		delete(s, name)
	}
	err := json.NewEncoder(w).Encode(answer)
	return w.Result(), err
}

func TestTokensFollowTheClustersClockAndOnlyOursAreRevoked(t *testing.T) {
	g := NewWithT(t)
	stored := secrets{"theirs": {ObjectMeta: metav1.ObjectMeta{Name: "theirs"}}}
	api, err := kube.ClientFor(&rest.Config{Host: "http://api.invalid", Transport: stored}, func() {})
	g.Expect(err).NotTo(HaveOccurred())

	token, leftOver := New(), New()
	g.Expect(token.Reveal()).To(MatchRegexp(`^[a-z0-9]{6}\.[a-z0-9]{16}$`))
	id, password, _ := strings.Cut(token.Reveal(), ".")
	g.Expect(fmt.Sprintf("%+v", token)).NotTo(ContainSubstring(password))

	g.Expect(token.Issue(t.Context(), api, time.Hour, map[string]string{"usage": "true"})).To(Succeed())
	g.Expect(stored["bootstrap-token-"+id].Data).To(Equal(map[string][]byte{
		"token-id": []byte(id), "token-secret": []byte(password), "description": []byte(Description),
		"expiration": []byte("2001-01-01T01:00:00Z"), "usage": []byte("true"),
	}))

	g.Expect(leftOver.Issue(t.Context(), api, time.Hour, nil)).To(Succeed())
	for range 2 {
		g.Expect(token.Revoke(t.Context(), api)).To(Succeed())
		g.Expect(stored).To(And(HaveLen(2), Not(HaveKey("bootstrap-token-"+id))))
	}
	g.Expect(RevokeAll(t.Context(), api)).To(Succeed())
	g.Expect(stored).To(And(HaveLen(1), HaveKey("theirs")))
}
