package cri

// PinLabel, with PinValue, keeps the kubelet from collecting an image. One pinned name is enough for all of its names.
const (
	PinLabel = "io.cri-containerd.pinned"
	PinValue = "pinned"
)

const listImages = "ctr --namespace k8s.io images list --quiet"

// pinScript skips the names in $unpinned, and IDs, which would keep an image after its name has moved on.
const pinScript = `
listed=$(` + listImages + `)
for name in $listed; do
  case $name in sha256:*) continue ;; esac
  echo "$unpinned" | grep -qxF -e "$name" ||
    ctr --namespace k8s.io images label "$name" ` + PinLabel + "=" + PinValue + `
done`

// PinAllScript pins every image that a node has.
const PinAllScript = "unpinned=" + pinScript

// PinningNew extends a script, so that it pins the names of images that it adds, and no others.
func PinningNew(script string) string {
	return "unpinned=$(" + listImages + ")\n" + script + pinScript
}
