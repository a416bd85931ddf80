package kubeconfig

import (
	"context"
	"crypto/tls"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Reachable returns a kubeconfig's server, and whether that very cluster answers there.
func Reachable(ctx context.Context, config []byte) (server string, reachable bool) {
	client, err := clientcmd.RESTConfigFromKubeConfig(config)
	if err != nil {
		return "", false
	}
	security, err := rest.TLSConfigFor(client)
	if err != nil {
		return client.Host, false
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := (&tls.Dialer{Config: security}).DialContext(ctx, "tcp", strings.TrimPrefix(client.Host, "https://"))
	if err != nil {
		return client.Host, false
	}
	_ = conn.Close()
	return client.Host, true
}
