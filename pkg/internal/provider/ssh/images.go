package ssh

import (
	"context"
	"encoding/json"
	"fmt"
)

const ledgerPath = ownDir + "/ledger.json"

// ForeignImages returns the names of the images that the host's own containerd had before the cluster.
func (h *Host) ForeignImages(ctx context.Context) ([]string, error) {
	data, err := h.ReadFile(ctx, ledgerPath)
	if err != nil {
		return nil, err
	}
	var ledger struct {
		Images []string `json:"images"`
	}
	if err := json.Unmarshal(data, &ledger); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", ledgerPath, err)
	}
	return ledger.Images, nil
}
