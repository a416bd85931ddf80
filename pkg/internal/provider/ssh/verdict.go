package ssh

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// verdict is what is wrong with a host, the lines that mend it there, and what its user should know.
type verdict struct{ problems, commands, warnings []string }

func appendNew(list []string, more ...string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

func (v *verdict) refuse(format string, args ...any) {
	v.problems = appendNew(v.problems, fmt.Sprintf(format, args...))
}

func (v *verdict) warn(format string, args ...any) {
	v.warnings = appendNew(v.warnings, fmt.Sprintf(format, args...))
}

func (v *verdict) suggest(commands ...string) { v.commands = appendNew(v.commands, commands...) }

// report has all hosts' problems, and then the lines to paste.
func report(members []*member, verdictOf func(*setup) verdict) error {
	var problems []error
	var lines []string
	for _, m := range members {
		v := verdictOf(m.setup)
		for _, problem := range v.problems {
			problems = append(problems, fmt.Errorf("host %s: %s", m.Host, problem))
		}
		if len(v.commands) > 0 {
			lines = append(append(lines, "", "# On "+m.String()), v.commands...)
		}
	}
	if lines != nil {
		problems = append(problems, errors.New("paste these lines on each host, and then try again:\n"+strings.Join(lines, "\n")))
	}
	return errors.Join(problems...)
}
