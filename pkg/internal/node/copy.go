package node

import (
	"context"
	"errors"
	"io"

	"github.com/kindlike/kindlike/pkg/internal/transcript"
)

// CopyTree copies the content of a directory on one node into an existing one on another, with owners and modes.
func CopyTree(ctx context.Context, from Node, source string, to Node, target string) error {
	reader, writer := io.Pipe()
	sent := make(chan error, 1)
	go func() {
		args, complaint := []string{"tar", "--create", "--sparse", "--xattrs", "--numeric-owner", "--file=-", "--directory", source, "."}, &transcript.Tail{}
		err := from.Run(ctx, Command{Args: args, Stdout: writer, Stderr: complaint})
		if err != nil {
			err = &CommandError{Args: args, Output: complaint, Err: err}
		}
		sent <- errors.Join(err, writer.Close())
	}()
	err := run(ctx, to, reader, []string{"tar", "--extract", "--xattrs", "--numeric-owner", "--preserve-permissions", "--file=-", "--directory", target})
	if err != nil {
		_ = reader.Close()
		<-sent
		return err
	}
	// tar stops reading at the archive's end mark, before the padding.
	_, _ = io.Copy(io.Discard, reader)
	return <-sent
}
