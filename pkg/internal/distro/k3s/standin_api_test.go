package k3s

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
)

// listen serves with the CAs that the machine has, which in k3s differ for the server and its clients.
func (m *machine) listen() (address string, err error) {
	ca, err := tls.X509KeyPair(m.files[tlsDir+"server-ca.crt"], m.files[tlsDir+"server-ca.key"])
	if err != nil {
		return "", err
	}
	template := &x509.Certificate{DNSNames: []string{"kubernetes"}, NotAfter: time.Now().Add(time.Hour)}
	leaf, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, ca.Leaf.PublicKey, ca.PrivateKey)
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(m.files[tlsDir+"client-ca.crt"])
	server := httptest.NewUnstartedServer(m)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf}, PrivateKey: ca.PrivateKey}},
		ClientCAs:    clients, ClientAuth: tls.VerifyClientCertIfGiven,
	}
	server.StartTLS()
	m.t.Cleanup(server.Close)
	return server.Listener.Addr().String(), err
}

// ServeHTTP is as much of the API as the driver uses.
func (m *machine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	answer, name := json.NewEncoder(w), path.Base(r.URL.Path)
	switch {
	case r.URL.Path == "/ping":
		_, _ = io.WriteString(w, "pong")
	case r.URL.Path == "/cacerts":
		_, _ = w.Write(m.files[tlsDir+"server-ca.crt"])
	case len(r.TLS.VerifiedChains) == 0:
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/readyz":
		if m.learner == m {
			m.learner = nil
		}
	case r.URL.Query().Has("watch"):
		if object := m.nodes[strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")]; object != nil {
			_ = answer.Encode(struct {
				Type   string       `json:"type"`
				Object *corev1.Node `json:"object"`
			}{"ADDED", object})
		}
	case path.Base(path.Dir(r.URL.Path)) == "leases":
		if !slices.Contains([]string{"kube-controller-manager", "kube-scheduler", "k3s-cloud-controller-manager"}, name) {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		_ = answer.Encode(coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new(m.initNode.name + "_" + rand.Text()), RenewTime: new(metav1.NowMicro()),
		}})
	case r.Method == http.MethodPatch:
		m.events = append(m.events, "applies "+name)
		_, _ = w.Write(body)
	case r.Method == http.MethodDelete:
		delete(m.nodes, name)
		if owner, isPassword := strings.CutSuffix(name, ".node-password.k3s"); isPassword {
			delete(m.passwords, owner)
		}
	case r.Method == http.MethodPut:
		known := runtime.NewScheme()
		_ = corev1.AddToScheme(known)
		decoder := serializer.NewCodecFactory(known).UniversalDeserializer()
		if _, _, err := decoder.Decode(body, nil, m.nodes[name]); err != nil {
			m.t.Error(err)
		}
		fallthrough
	case m.nodes[name] != nil:
		_ = answer.Encode(m.nodes[name])
	case path.Dir(r.URL.Path) == "/api/v1/nodes":
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, "{}")
	}
}
