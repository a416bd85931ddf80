package k0s

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kindlike/kindlike/pkg/config"
	"github.com/kindlike/kindlike/pkg/internal/artifact/bundle"
	"github.com/kindlike/kindlike/pkg/internal/artifact/embedded"
	"github.com/kindlike/kindlike/pkg/internal/distro"
	"github.com/kindlike/kindlike/pkg/internal/distro/jointoken"
	"github.com/kindlike/kindlike/pkg/internal/distro/singlebinary"
	"github.com/kindlike/kindlike/pkg/internal/node"
	"github.com/kindlike/kindlike/pkg/internal/node/containerdconfig"
	"github.com/kindlike/kindlike/pkg/internal/tarstream"
)

// tokenLifetime is short, because a controller's token can fetch the cluster's keys.
const tokenLifetime = 10 * time.Minute

// Install has k0s itself check the config, before any node has joined.
func (r *rendering) Install(ctx context.Context, member distro.Member) error {
	var files []tarstream.File
	if r.layout.OwnContainerd {
		// k0s leaves a config alone that it did not write, so registries and patches hold as with the node's containerd.
		files = append(files, tarstream.File{Path: containerdPath, Link: containerdconfig.Path})
	}
	programs := []string{r.dataDir}
	if member.Desired.Role == config.ControlPlane {
		files = append(files, distro.Private(configPath, r.configs[member.Name()]))
		for _, role := range []bundle.Role{bundle.APIServer, bundle.ControllerManager, bundle.Scheduler, bundle.Etcd} {
			programs = append(programs, string(role), member.Images[role])
		}
	}
	if err := node.WriteFiles(ctx, member, files...); err != nil {
		return err
	}
	if member.Desired.Role == config.ControlPlane {
		if err := node.Exec(ctx, member, append([]string{r.layout.BinaryPath(), "config", "validate", "--config", configPath}, r.ownGates()...)...); err != nil {
			return fmt.Errorf("k0s refuses its config; check distroConfig: %w", err)
		}
	}
	if member.Binaries.EmbedsComponents {
		return nil
	}
	_, err := node.Script(ctx, member, string(embedded.Read("distro/k0s-programs.sh")), programs...)
	return err
}

// Enter gives each member a token of its own, and revokes it whatever comes of the join.
// The file stays, because k0s does not start without it.
func (r *rendering) Enter(ctx context.Context, member distro.Member, via *distro.Member, start singlebinary.Start) (err error) {
	if via == nil {
		if err := node.WriteFiles(ctx, member, r.PKI.Files...); err != nil {
			return err
		}
		return start(ctx, r.arguments(member)...)
	}
	primary := r.facts.ServiceSubnets[0]
	user, server, rights := "kubelet-bootstrap", r.EndpointIn(primary), map[string]string{"usage-bootstrap-authentication": "true"}
	if member.Desired.Role == config.ControlPlane {
		address := via.Addresses.For(primary)
		// A new controller votes in etcd at once, so one that cannot finish would cost the quorum.
		if err := singlebinary.CheckReach(ctx, member, address, r.Timeout, r.layout.APIPort, r.joinPort); err != nil {
			return err
		}
		user, server = "controller-bootstrap", netip.AddrPortFrom(address, uint16(r.joinPort)).String()
		rights = map[string]string{"usage-bootstrap-controller-join": "true", "usage-controller-join": "true"}
	}
	token := jointoken.New()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(r.Timeout/10, 15*time.Second))
		defer cancel()
		if failure := token.Revoke(ctx, via.API); failure != nil {
			err = errors.Join(err, fmt.Errorf("its join token could not be revoked, and ends by itself within %v: %w", tokenLifetime, failure))
		}
	}()
	encoded, err := r.encode(token, user, server)
	if err == nil {
		err = token.Issue(ctx, via.API, tokenLifetime, rights)
	}
	if err == nil {
		err = node.WriteFiles(ctx, member, distro.Private(tokenPath, encoded))
	}
	if err != nil {
		return err
	}
	return start(ctx, append(r.arguments(member), "--token-file="+tokenPath)...)
}

// encode makes what "k0s token create" would, but with a server of our choosing. The user's name tells k0s the role.
func (r *rendering) encode(token jointoken.Token, user, server string) ([]byte, error) {
	const name = "k0s"
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + server, CertificateAuthorityData: r.PKI.ServerCA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token.Reveal()}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	})
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, writeErr := packer.Write(kubeconfig)
	err = errors.Join(err, writeErr, packer.Close())
	return base64.StdEncoding.AppendEncode(nil, packed.Bytes()), err
}
