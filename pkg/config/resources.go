package config

import (
	"cmp"
	"fmt"
	"regexp"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Resources are what a node has for its pods, and become the Node's allocatable. An empty field is the whole machine's.
type Resources struct {
	// CPU is a number of cores, such as 2 or 1500m.
	CPU string `json:"cpu,omitempty"`
	// Memory is a size such as 2Gi.
	Memory string `json:"memory,omitempty"`
}

// Or returns r, with the fields that it lacks taken from defaults.
func (r Resources) Or(defaults Resources) Resources {
	return Resources{CPU: cmp.Or(r.CPU, defaults.CPU), Memory: cmp.Or(r.Memory, defaults.Memory)}
}

// MilliCPU is CPU in thousandths of a core, or 0 if that is empty or invalid.
func (r Resources) MilliCPU() int64 {
	quantity, _ := parseQuantity(cpuPattern, r.CPU)
	return quantity.MilliValue()
}

// MemoryBytes is 0 if Memory is empty or invalid.
func (r Resources) MemoryBytes() int64 {
	quantity, _ := parseQuantity(memoryPattern, r.Memory)
	return quantity.Value()
}

// These are the quantities that make sense for a node. The library also takes exponents, at any cost in time.
var (
	cpuPattern    = regexp.MustCompile(`^(\d{1,4}(\.\d{1,3})?|\d{1,7}m)$`)
	memoryPattern = regexp.MustCompile(`^(\d{1,15}(k|Ki)?|\d{1,9}(\.\d{1,3})?[MG]i?|\d{1,3}(\.\d{1,3})?Ti?)$`)
)

func parseQuantity(pattern *regexp.Regexp, text string) (_ resource.Quantity, valid bool) {
	if !pattern.MatchString(text) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}

// canonical writes equal sizes alike, so that apply takes 2048Mi for the 2Gi that a node has.
func (r Resources) canonical() Resources {
	if quantity, valid := parseQuantity(cpuPattern, r.CPU); valid {
		r.CPU = resource.NewMilliQuantity(quantity.MilliValue(), resource.DecimalSI).String()
		// The library would write 1000 as 1k.
		if quantity.MilliValue()%1000 == 0 {
			r.CPU = fmt.Sprint(quantity.Value())
		}
	}
	if quantity, valid := parseQuantity(memoryPattern, r.Memory); valid {
		if text := quantity.String(); memoryPattern.MatchString(text) {
			r.Memory = text
		}
	}
	return r
}

// leastResources are enough for the cluster's own pods.
var leastResources = map[Role]Resources{
	ControlPlane: {CPU: "1", Memory: "1Gi"},
	Worker:       {CPU: "500m", Memory: "256Mi"},
}

func (r Resources) validate(p *problems, field string, role Role) {
	const tooSmall = "%s is too little for the system pods of a %s node; write at least %s"
	least := leastResources[role]
	switch _, valid := parseQuantity(cpuPattern, r.CPU); {
	case r.CPU == "":
	case !valid:
		p.add(field+"cpu", "%q is not a number of cores; write it like 2, 1.5 or 500m", r.CPU)
	case r.MilliCPU() < least.MilliCPU():
		p.add(field+"cpu", tooSmall, r.CPU, role, least.CPU)
	}
	switch _, valid := parseQuantity(memoryPattern, r.Memory); {
	case r.Memory == "":
	case !valid:
		p.add(field+"memory", "%q is not a size; write it like 2Gi or 512Mi", r.Memory)
	case r.MemoryBytes() < least.MemoryBytes():
		p.add(field+"memory", tooSmall, r.Memory, role, least.Memory)
	}
}
