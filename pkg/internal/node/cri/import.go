package cri

// ImportCommand begins a line of a script that imports an archive, with any ctr from 1.6 on.
//
// An archive may list platforms that it does not hold. Unless it is given one, ctr asks for all that the
// machine can run, such as 32-bit ARM on arm64. It knows the kernel's names for them.
const ImportCommand = `ctr --namespace k8s.io images import` +
	` $(ctr images import --help | grep -o -e '--local ' | head -n 1) --platform "linux/$(uname -m)"`
