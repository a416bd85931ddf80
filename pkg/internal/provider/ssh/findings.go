package ssh

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// findings are the problems of a host, the commands that fix them there, and the warnings for its user.
type findings struct{ problems, commands, warnings []string }

func appendNew(list []string, more ...string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

func (v *findings) refuse(format string, args ...any) {
	v.problems = appendNew(v.problems, fmt.Sprintf(format, args...))
}

func (v *findings) warn(format string, args ...any) {
	v.warnings = appendNew(v.warnings, fmt.Sprintf(format, args...))
}

func (v *findings) suggest(commands ...string) { v.commands = appendNew(v.commands, commands...) }

// report has all hosts' problems, and then the lines to paste.
func report(members []*member, findingsOf func(*setup) findings) error {
	var problems []error
	var lines []string
	for _, m := range members {
		v := findingsOf(m.setup)
		for _, problem := range v.problems {
			problems = append(problems, fmt.Errorf("host %s: %s", m, problem))
		}
		if len(v.commands) > 0 {
			lines = append(append(lines, "", "# On "+m.String()), v.commands...)
		}
	}
	if text := strings.Join(lines, "\n"); text != "" {
		problems = append(problems, errors.New("paste these lines on each host, and then try again:\n"+text))
	}
	return errors.Join(problems...)
}
