package packages

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestMissingToolsAreNamedAsMakeUpExpects(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the source works only on Linux")
	}
	t.Setenv("PATH", t.TempDir())
	const phrase = "the packages source needs"
	script, err := os.ReadFile("../../../../../hack/up.sh")
	said := fmt.Sprint((&Source{}).Check(t.Context()))
	if err != nil || !strings.Contains(string(script), phrase) || !strings.Contains(said, phrase) {
		t.Errorf("the check says %q; %v", said, err)
	}
}
