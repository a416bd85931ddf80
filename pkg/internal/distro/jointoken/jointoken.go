// Package jointoken makes and revokes Kubernetes' bootstrap tokens.
package jointoken

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/kindlike/kindlike/pkg/internal/kube"
	"github.com/kindlike/kindlike/pkg/internal/secret"
)

// Description tells our tokens from the user's.
const Description = "made by kindlike, which revokes it after the join"

// Token is good for nothing until it is issued.
type Token struct {
	id     string
	secret secret.Value
}

// New returns a random token.
func New() Token {
	return Token{id: strings.ToLower(rand.Text()[:6]), secret: secret.New(strings.ToLower(rand.Text()[:16]))}
}

// Reveal returns the token as a node presents it.
func (t Token) Reveal() string { return t.id + "." + t.secret.Reveal() }

func (t Token) secretName() string { return "bootstrap-token-" + t.id }

// Issue tells the cluster of the token. usages are the Secret's entries that say what it is for.
func (t Token) Issue(ctx context.Context, api *kube.Client, lifetime time.Duration, usages map[string]string) error {
	return kube.Retry(ctx, func() error {
		// The cluster's clock judges the token, and may be far from ours.
		object := corev1apply.Secret(t.secretName(), metav1.NamespaceSystem).WithType(corev1.SecretTypeBootstrapToken).
			WithData(map[string][]byte{"description": []byte(Description)})
		blank, err := api.Secrets(metav1.NamespaceSystem).Apply(ctx, object, kube.ApplyOptions)
		if err != nil {
			return err
		}
		data := map[string][]byte{
			"token-id": []byte(t.id), "token-secret": t.secret.RevealBytes(),
			"expiration": []byte(blank.CreationTimestamp.Add(lifetime).UTC().Format(time.RFC3339)),
		}
		for key, value := range usages {
			data[key] = []byte(value)
		}
		_, err = api.Secrets(metav1.NamespaceSystem).Apply(ctx, object.WithData(data), kube.ApplyOptions)
		return err
	})
}

// Revoke revokes this token, if it was issued.
func (t Token) Revoke(ctx context.Context, api *kube.Client) error {
	return kube.Retry(ctx, func() error {
		return kube.IgnoreMissing(api.Secrets(metav1.NamespaceSystem).Delete(ctx, t.secretName(), metav1.DeleteOptions{}))
	})
}

// RevokeAll revokes every token that kindlike has made, those of killed runs included.
func RevokeAll(ctx context.Context, api *kube.Client) error {
	secrets := api.Secrets(metav1.NamespaceSystem)
	return kube.Retry(ctx, func() error {
		tokens, err := secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
		if err != nil {
			return err
		}
		for _, object := range tokens.Items {
			if string(object.Data["description"]) == Description {
				err = errors.Join(err, kube.IgnoreMissing(secrets.Delete(ctx, object.Name, metav1.DeleteOptions{})))
			}
		}
		return err
	})
}
