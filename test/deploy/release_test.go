package deploy

import (
	"testing"

	"github.com/ttygate/ttygate/test/harness"
)

func TestReleaseConfigIsValid(t *testing.T) {
	t.Parallel()
	goreleaser, git := harness.Need(t, "goreleaser"), harness.Need(t, "git")
	// The check wants a remote, which a checkout need not have. It does not contact it.
	dir := t.TempDir()
	write(t, dir, ".goreleaser.yaml", read(t, root+".goreleaser.yaml"))
	program("sh", "-c", `cd "$0" && "$1" init && "$1" remote add origin https://example.com/a/b.git && "$2" check`).run(t, dir, git, goreleaser)
}
