package engine

import "fmt"

// Problem is a reason why an engine cannot be used. doctor shows its parts apart.
type Problem struct {
	Cause, Remedy string
	// Err, if set, is what the engine or its client said.
	Err error
}

func (p *Problem) Error() string {
	if p.Err == nil {
		return p.Cause + "; " + p.Remedy
	}
	return fmt.Sprintf("%s; %s\n  | %v", p.Cause, p.Remedy, p.Err)
}

func (p *Problem) Unwrap() error { return p.Err }
