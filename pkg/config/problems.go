package config

import (
	"errors"
	"fmt"
	"strings"
)

// origin remembers where a config came from, so that a problem can point at its line.
type origin struct {
	file     string
	fields   map[string]position
	warnings []string
}

type position struct {
	line int
	// text is a scalar as it was written.
	text string
}

// lineOf finds a field's line, or that of the nearest parent that the file has.
func (o origin) lineOf(field string) int {
	for field != "" {
		if at, ok := o.fields[field]; ok {
			return at.line
		}
		field = field[:max(strings.LastIndexAny(field, ".["), 0)]
	}
	return 0
}

func (o origin) locate(line int, field string) string {
	if line == 0 {
		return field
	}
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", o.file, line, field), ": ")
}

// problems collects errors, so that a user can mend them all in one go.
type problems struct {
	origin origin
	found  []error
	// more counts those past mostProblems.
	more int
}

// mostProblems keeps a wholly wrong file from flooding the terminal.
const mostProblems = 50

func (p *problems) full() bool { return len(p.found) == mostProblems }

func (p *problems) add(field, format string, args ...any) {
	if p.full() {
		p.more++ // Looking for the line is slow.
		return
	}
	p.addAt(p.origin.lineOf(field), field, format, args...)
}

// nodeField starts the names of a node's fields.
func nodeField(index int) string { return fmt.Sprintf("nodes[%d].", index) }

func (p *problems) addAt(line int, field, format string, args ...any) {
	if p.full() {
		p.more++
		return
	}
	message := fmt.Sprintf(format, args...)
	if place := p.origin.locate(line, field); place != "" {
		message = place + ": " + message
	}
	p.found = append(p.found, errors.New(message))
}

func (p *problems) err() error {
	if p.more > 0 {
		return errors.Join(errors.Join(p.found...), fmt.Errorf("and %d more problems", p.more))
	}
	return errors.Join(p.found...)
}
