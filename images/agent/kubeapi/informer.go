//go:build linux

package kubeapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/url"
	"strings"
	"time"
)

// Resource is a type that an informer can cache.
type Resource interface{ UID() string }

// RunInformer watches a collection for ever, and calls changed with its cache, keyed by UID, after each change.
// If changed fails, the collection is listed afresh.
func RunInformer[T Resource](c *Client, path string, changed func(map[string]T) error) {
	for {
		if err := ListAndWatch(c, path, changed); err != nil {
			log.Printf("watching %s: %v", path, err)
			time.Sleep(time.Second)
		}
	}
}

// ListAndWatch is one round of [RunInformer]. It returns when the watch ends.
func ListAndWatch[T Resource](c *Client, path string, changed func(map[string]T) error) error {
	var list struct {
		Object
		Items []T `json:"items"`
	}
	if err := c.get(path, func(body *json.Decoder) error { return body.Decode(&list) }); err != nil {
		return err
	}
	cache := map[string]T{}
	for _, item := range list.Items {
		cache[item.UID()] = item
	}
	if err := changed(cache); err != nil {
		return err
	}
	query := url.Values{"watch": {"true"}, "resourceVersion": {list.Metadata.ResourceVersion}}
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	return c.get(path+separator+query.Encode(), func(stream *json.Decoder) error { return watch(stream, cache, changed) })
}

func watch[T Resource](stream *json.Decoder, cache map[string]T, changed func(map[string]T) error) error {
	for {
		var event struct {
			Type   string          `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		if err := stream.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if event.Type == "ERROR" {
			return fmt.Errorf("the watch ended: %s", event.Object)
		}
		var item T
		if err := json.Unmarshal(event.Object, &item); err != nil {
			return err
		}
		cache[item.UID()] = item
		if event.Type == "DELETED" {
			delete(cache, item.UID())
		}
		if err := changed(cache); err != nil {
			return err
		}
	}
}
