package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Fields of /proc/PID/status.
const (
	resident = "VmRSS"
	peak     = "VmHWM"
)

// memory returns a field of a process's status, in KiB.
func memory(pid int, field string) (kib float64, err error) {
	value, err := procField(fmt.Sprintf("/proc/%d/status", pid), field)
	if err == nil {
		_, err = fmt.Sscan(value, &kib)
	}
	return kib, err
}

// procField reads one "name: value" line of a file.
func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, name)
}

// cpuTime returns how long a process's threads have run, in user and kernel mode.
func cpuTime(pid int) (total time.Duration, err error) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range threads {
		var ran time.Duration
		stat, _ := os.ReadFile(path) // a thread may have just ended
		_, _ = fmt.Sscan(string(stat), &ran)
		total += ran
	}
	if total == 0 {
		return 0, fmt.Errorf("no CPU time in /proc/%d/task/*/schedstat", pid)
	}
	return total, nil
}

// settledCPU returns cpuTime once the process has gone quiet, or after 5 s, so that putting work off does not hide it.
func settledCPU(pid int) (time.Duration, error) {
	const interval = 50 * time.Millisecond
	total, err := cpuTime(pid)
	for i := 0; i < 100 && err == nil; i++ {
		time.Sleep(interval)
		previous := total
		if total, err = cpuTime(pid); total-previous < interval/100 {
			break
		}
	}
	return total, err
}
