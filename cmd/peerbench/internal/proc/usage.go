package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ResidentBytes returns the process's resident memory, including its executable.
func (p *Process) ResidentBytes() (float64, error) { return p.procStatusBytes("VmRSS") }

// PeakResidentBytes returns the highest resident memory that the process has had.
func (p *Process) PeakResidentBytes() (float64, error) { return p.procStatusBytes("VmHWM") }

func (p *Process) procStatusBytes(name string) (float64, error) {
	return readProcKiBField(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), name)
}

// MeasureCPUFraction measures the process for the given time, and returns the fraction of one core
// that it used.
func (p *Process) MeasureCPUFraction(duration time.Duration) (float64, error) {
	// Compute the id of the process's CPU clock, as clock_getcpuclockid(3) does.
	clock := ^int32(p.cmd.Process.Pid)<<3 | 2
	var before, after unix.Timespec
	err, start := unix.ClockGettime(clock, &before), time.Now()
	time.Sleep(duration)
	err = errors.Join(err, unix.ClockGettime(clock, &after))
	return float64(after.Nano()-before.Nano()) / float64(time.Since(start)), err
}

// AwaitIdle waits, for at most five seconds, until the process uses less than 5% of a core.
func (p *Process) AwaitIdle() error {
	for range 25 {
		if usage, err := p.MeasureCPUFraction(200 * time.Millisecond); err != nil || usage < 0.05 {
			return err
		}
	}
	return nil
}

// EvictFromPageCache takes a folder's files out of the page cache.
func EvictFromPageCache(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close())
	})
}

// DiskBytes returns the disk space of the files in the folders of dir whose names match a
// pattern. It fails if there are no such files.
func DiskBytes(dir, pattern string) (bytes float64, err error) {
	paths, err := fs.Glob(os.DirFS(dir), pattern+"/*")
	if err == nil && len(paths) == 0 {
		return 0, fmt.Errorf("%s has no files under %s", dir, pattern)
	}
	for _, path := range paths {
		var file unix.Stat_t
		if err := unix.Stat(filepath.Join(dir, path), &file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
		bytes += float64(file.Blocks) * 512
	}
	return bytes, err
}

// DescribeHardware describes the machine, and the disk that holds dir.
func DescribeHardware(dir string) (string, error) {
	memory, err := readProcKiBField("/proc/meminfo", "MemTotal")
	if err != nil {
		return "", err
	}
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return "", err
	}
	model, err := readProcField("/proc/cpuinfo", "model name")
	if err != nil { // some architectures have no model name
		model = runtime.GOARCH
	}
	sync, err := measureMeanFsyncTime(dir)
	return fmt.Sprintf("%d cores of %s, %.0f GiB of memory, Linux %s; a small append with fdatasync takes %.2f ms",
		runtime.NumCPU(), model, memory/(1<<30), unix.ByteSliceToString(system.Release[:]), sync.Seconds()*1e3), err
}

func measureMeanFsyncTime(dir string) (time.Duration, error) {
	const appends = 100
	file, err := os.CreateTemp(dir, "sync")
	if err != nil {
		return 0, err
	}
	start := time.Now()
	for range appends {
		if _, err = file.Write(make([]byte, 128)); err == nil {
			err = unix.Fdatasync(int(file.Fd()))
		}
		if err != nil {
			break
		}
	}
	return time.Since(start) / appends, errors.Join(err, file.Close())
}

// readProcField reads a value from a file of "name: value" lines.
func readProcField(path, name string) (string, error) {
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

// readProcKiBField reads a field that is given in KiB, and returns it in bytes.
func readProcKiBField(path, name string) (float64, error) {
	value, err := readProcField(path, name)
	if err != nil {
		return 0, err
	}
	var kib float64
	_, err = fmt.Sscanf(value, "%f kB", &kib)
	return kib * 1024, err
}
