package sharing

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ttygate/ttygate/test/harness"
)

const probeTimeout = 3 * time.Second // as `ttygate health` has it

// A cgroup limits memory as a container does.
type cgroup struct{ path string }

// newCgroup makes a group below this process's own, whose limits therefore still hold. It returns nil if it may not.
func newCgroup(t *testing.T, memory int) *cgroup {
	if fs := new(unix.Statfs_t); unix.Statfs(os.TempDir(), fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		t.Log("no cgroup, as the data folder is on a tmpfs and would count as memory")
		return nil
	}
	mount, limit, own := "/sys/fs/cgroup/memory", "memory.limit_in_bytes", findInFile("/proc/self/cgroup", `:memory:(.*)`)
	if own == "" {
		mount, limit, own = "/sys/fs/cgroup", "memory.max", findInFile("/proc/self/cgroup", `(?m)^0::(.*)`)
	}
	path, err := os.MkdirTemp(filepath.Join(mount, own), "ttygate-test-")
	if err == nil {
		t.Cleanup(func() { harness.Eventually(t, "the cgroup to empty", func() bool { return os.Remove(path) == nil }) })
		err = os.WriteFile(filepath.Join(path, limit), fmt.Append(nil, memory), 0)
	}
	if err != nil {
		t.Logf("no cgroup, so only the process's own memory is checked: %v", err)
		return nil
	}
	// No swap. Version 1 counts sockets' buffers apart, and only if they have a limit. Each version lacks the other's files.
	for name, value := range map[string]int{"swappiness": 0, "memsw.limit_in_bytes": memory, "swap.max": 0, "kmem.tcp.limit_in_bytes": 16 * memory} {
		_ = os.WriteFile(filepath.Join(path, "memory."+name), fmt.Append(nil, value), 0)
	}
	return &cgroup{path}
}

// kernelBytes is the kernel's memory for the group, without the cache of files. Each version lacks the other's figures.
func (c *cgroup) kernelBytes() int {
	if c == nil {
		return 0
	}
	return number(c.path+"/memory.kmem.usage_in_bytes", `(\d+)`) + number(c.path+"/memory.kmem.tcp.usage_in_bytes", `(\d+)`) +
		number(c.path+"/memory.stat", `(?m)^kernel (\d+)`) + number(c.path+"/memory.stat", `(?m)^sock (\d+)`)
}

func findInFile(path, pattern string) string {
	text, _ := os.ReadFile(path) // a missing file has no match
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func number(path, pattern string) int {
	n, _ := strconv.Atoi(findInFile(path, pattern)) // 0 if it is missing
	return n
}

// watchMemory fails the test if the gateway's memory, with the kernel's part, is ever seen over the limit.
// Pages of files do not count, as the kernel takes those back.
func (r *rig) watchMemory(group *cgroup, limit int) {
	var resident, kernel int
	r.t.Cleanup(func() {
		r.t.Logf("peak: %d MiB of %d, with %d in the kernel", (resident+kernel)>>20, limit>>20, kernel>>20)
		if resident == 0 || resident+kernel > limit {
			r.t.Error("the gateway did not stay within its memory")
		}
	})
	r.repeat(func(context.Context) {
		if own, kernels := number(fmt.Sprintf("/proc/%d/status", r.Pid()), `RssAnon:\s*(\d+) kB`)<<10, group.kernelBytes(); own+kernels > resident+kernel {
			resident, kernel = own, kernels
		}
	})
}

// repeat does something many times a second, until the test ends.
func (r *rig) repeat(do func(context.Context)) {
	var repeating sync.WaitGroup
	r.t.Cleanup(repeating.Wait)
	ctx := r.t.Context()
	repeating.Go(func() {
		for ctx.Err() == nil && !r.t.Failed() {
			do(ctx)
			select {
			case <-ctx.Done():
			case <-time.After(40 * time.Millisecond):
			}
		}
	})
}
