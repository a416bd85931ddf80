// Package kubeconfig adds clusters to the user's kubeconfig and removes them, and keeps the meaning of all else in it.
package kubeconfig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// ContextName is the name of a cluster's context, cluster and user entries. Tools know kind's clusters by it.
func ContextName(cluster string) string { return "kind-" + cluster }

// FromAdmin returns a node's admin kubeconfig under the cluster's names, pointing at server.
func FromAdmin(admin []byte, cluster, server string) ([]byte, error) {
	config, err := clientcmd.Load(admin)
	if err != nil {
		return nil, err
	}
	if err := clientcmdapi.MinifyConfig(config); err != nil {
		return nil, err
	}
	name, used := ContextName(cluster), config.Contexts[config.CurrentContext]
	if config.Clusters[used.Cluster] == nil {
		return nil, errors.New("the current context names no cluster")
	}
	config.Clusters[used.Cluster].Server = server
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: config.Clusters[used.Cluster]},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: config.AuthInfos[used.AuthInfo]},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// candidates returns the files that kubectl would read.
func candidates(explicit string) ([]string, error) {
	if explicit != "" {
		return []string{explicit}, nil
	}
	listed := filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar))
	listed = slices.DeleteFunc(listed, func(path string) bool { return path == "" })
	if len(listed) > 0 {
		return listed, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, fmt.Errorf("there is no place for the kubeconfig: %w; use --kubeconfig or set KUBECONFIG", err)
	}
	return []string{filepath.Join(home, clientcmd.RecommendedHomeDir, clientcmd.RecommendedFileName)}, nil
}

// Target returns the file that kubectl would write to: the first that exists, or else the last.
func Target(explicit string) (string, error) {
	paths, err := candidates(explicit)
	if err != nil {
		return "", err
	}
	if i := slices.IndexFunc(paths, exists); i >= 0 {
		return paths[i], nil
	}
	return paths[len(paths)-1], nil
}

// Merge puts the entries of config in the file at path, and makes its context the current one.
func Merge(ctx context.Context, path string, config []byte) error {
	addition, err := parseDocument(config)
	if err != nil {
		return err
	}
	return update(ctx, path, func(d *document) { d.merge(addition) })
}

// Remove takes a cluster's entries out of every file that kubectl would read.
func Remove(ctx context.Context, explicit, cluster string) error {
	paths, err := candidates(explicit)
	name := ContextName(cluster)
	for _, path := range paths {
		// A file that does not mention the cluster need not be writable, or even valid.
		if mentions(path, name) {
			err = errors.Join(err, update(ctx, path, func(d *document) { d.remove(name) }))
		}
	}
	return err
}

func explain(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot update the kubeconfig %s: %w; fix that, or name another file with --kubeconfig", path, err)
}

// WithAnyServerName has clients accept the cluster's API server at an address that its certificate does not list.
func WithAnyServerName(entries []byte) ([]byte, error) {
	config, err := clientcmd.Load(entries)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.TLSServerName = "kubernetes"
	}
	return clientcmd.Write(*config)
}

// WithServerFrom returns entries with the server that the file at path has for their cluster.
func WithServerFrom(path string, entries []byte) ([]byte, error) {
	config, err := clientcmd.Load(entries)
	if err != nil {
		return nil, err
	}
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return nil, err
	}
	old, cluster := file.Clusters[config.CurrentContext], config.Clusters[config.CurrentContext]
	if old == nil || old.Server == cluster.Server {
		return nil, errors.New("the file has no other server")
	}
	cluster.Server, cluster.TLSServerName = old.Server, old.TLSServerName
	return clientcmd.Write(*config)
}
