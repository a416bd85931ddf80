package simulation

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/kindlike/kindlike/pkg/internal/node"
)

type program func(ctx context.Context, h handle, command node.Command, args []string) error

var programs = map[string]program{
	"true": func(ctx context.Context, h handle, _ node.Command, _ []string) error {
		return h.exec(ctx, Call{What: "true"}, func(*machine) error { return nil })
	},
	"crictl": func(ctx context.Context, h handle, command node.Command, _ []string) error {
		fmt.Fprint(command.Stdout, "{}")
		return h.exec(ctx, Call{What: "crictl"}, func(*machine) error { return nil })
	},
	"rm": func(context.Context, handle, node.Command, []string) error { return nil },
	"sh": func(ctx context.Context, h handle, command node.Command, args []string) error {
		return h.exec(ctx, Call{What: command.Args[2], Changes: true}, func(m *machine) error {
			if strings.HasPrefix(command.Args[2], "crictl pods") {
				clear(m.containers)
			}
			return nil
		})
	},
	"tar": func(ctx context.Context, h handle, command node.Command, args []string) error {
		var data directory
		if args[0] == "--create" {
			if err := h.exec(ctx, Call{What: "send"}, func(m *machine) error { data = m.dirs[args[len(args)-2]]; return nil }); err != nil {
				return err
			}
			_, err := fmt.Fprint(command.Stdout, data.writes)
			return err
		}
		sent, _ := io.ReadAll(command.Stdin)
		_, err := fmt.Sscan(string(sent), &data.writes)
		data.partial = err != nil
		return h.exec(ctx, Call{What: "receive", Changes: true}, func(m *machine) error { m.dirs[args[len(args)-1]] = data; return nil })
	},
}
