package testservers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Program is an executable that is installed when it is first needed.
type Program struct {
	// Name is the executable's file name.
	Name string
	// Dirs are patterns of folders that hold it outside PATH.
	Dirs []string
	// Apt and Conda name its Debian and conda-forge packages, where they exist.
	Apt, Conda string
	// Pinned takes conda-forge's build even where the system has one.
	Pinned bool
	// Folder names its place in the cache, where another build has the same Name.
	Folder string
	// Check, if set, refuses a copy that is too old or incomplete.
	Check func(ctx context.Context, path string) bool
}

// The programs that the servers and their tests use.
var (
	SystemPostgres = Program{Name: "initdb", Apt: "postgresql", Conda: "postgresql", Check: majorAtLeast(15), Dirs: []string{
		"/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin",
	}}
	NewestPostgres = Program{Name: "initdb", Conda: "postgresql>=18", Pinned: true}
	// ExtendedPostgres has PostGIS and pgvector.
	ExtendedPostgres = Program{Name: "initdb", Conda: "postgresql postgis pgvector", Pinned: true, Folder: "postgres-extended"}
	RedisServer      = Program{Name: "redis-server", Apt: "redis-server", Conda: "redis-server", Check: majorAtLeast(7)}
	ValkeyServer     = Program{Name: "valkey-server", Conda: "valkey-server"}
	Kcat             = Program{Name: "kcat", Apt: "kcat"}
	DockerCompose    = Program{Name: "docker-compose", Conda: "docker-compose", Dirs: []string{
		"/usr/libexec/docker/cli-plugins", "/usr/lib/docker/cli-plugins", "/usr/local/lib/docker/cli-plugins",
	}}
	pgBouncer = Program{Name: "pgbouncer", Apt: "pgbouncer", Dirs: []string{"/usr/sbin"}}
)

var firstNumber = regexp.MustCompile(`\d+`)

// majorAtLeast accepts a program by the first number that --version prints.
func majorAtLeast(least int) func(context.Context, string) bool {
	return func(ctx context.Context, path string) bool {
		version, _ := output(exec.CommandContext(ctx, path, "--version"))
		major, _ := strconv.Atoi(firstNumber.FindString(version))
		return major >= least
	}
}

// Path returns where the program is. A missing one is installed first, with a
// line on standard error: from conda-forge into the cache folder, which changes
// nothing else on the machine, or failing that from the system's packages.
func (p Program) Path(ctx context.Context) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	name := p.Name
	if p.Pinned {
		name += "-pinned"
	}
	prefix := filepath.Join(cache, cmp.Or(p.Folder, name))
	if path := p.find(ctx, prefix); path != "" {
		return path, nil
	}
	unlock, err := lock(filepath.Join(cache, "install.lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	if path := p.find(ctx, prefix); path != "" {
		return path, nil
	}
	var failures []error
	for _, install := range []func(context.Context, string) error{p.installConda, p.installApt} {
		failures = append(failures, install(ctx, prefix))
		if path := p.find(ctx, prefix); path != "" {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing or too old, and could not be installed: put it on PATH, or install micromamba\n%w",
		p.Name, errors.Join(failures...))
}

// installed marks a conda prefix as complete, so that no other process takes a
// program from one that is still being filled.
const installed = ".installed"

func (p Program) find(ctx context.Context, prefix string) string {
	var candidates []string
	if !p.Pinned {
		candidates = append(candidates, p.Name)
		for _, dir := range p.Dirs {
			matches, _ := filepath.Glob(filepath.Join(dir, p.Name))
			slices.Reverse(matches) // the highest version first
			candidates = append(candidates, matches...)
		}
	}
	if _, err := os.Stat(filepath.Join(prefix, installed)); err == nil {
		candidates = append(candidates, filepath.Join(prefix, "bin", p.Name), filepath.Join(prefix, "lib/jvm/bin", p.Name))
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil && (p.Check == nil || p.Check(ctx, path)) {
			return path
		}
	}
	return ""
}

func (p Program) installConda(ctx context.Context, prefix string) error {
	if p.Conda == "" {
		return nil
	}
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		announce("installing %s from conda-forge into %s", p.Conda, prefix)
		if err := os.RemoveAll(prefix); err != nil {
			return err
		}
		create := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
		err := run(exec.CommandContext(ctx, tool, append(create, strings.Fields(p.Conda)...)...))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(prefix, installed), nil, 0o644)
	}
	return errors.New("none of micromamba, mamba and conda is on PATH")
}

func (p Program) installApt(ctx context.Context, _ string) error {
	if p.Apt == "" {
		return nil
	}
	apt := []string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300", "--yes"}
	if os.Geteuid() != 0 {
		apt = append([]string{"sudo", "--non-interactive"}, apt...)
	}
	announce("installing the system package %s with apt-get", p.Apt)
	for _, args := range [][]string{{"update"}, {"install", "--no-install-recommends", p.Apt}} {
		if err := run(exec.CommandContext(ctx, apt[0], slices.Concat(apt[1:], args)...)); err != nil {
			return err
		}
	}
	return nil
}

// CacheDir returns the folder, outside the checkout, that keeps what has been
// installed. Root's is not under its home, which Postgres's user cannot enter.
func CacheDir() (string, error) {
	base := "/var/cache"
	if os.Geteuid() != 0 {
		var err error
		if base, err = os.UserCacheDir(); err != nil {
			return "", err
		}
	}
	dir := filepath.Join(base, "oncesink")
	return dir, os.MkdirAll(dir, 0o755)
}

// lock takes a lock that holds across processes and ends with its holder.
func lock(path string) (unlock func(), err error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

func announce(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "test servers: "+format+"\n", args...)
}

// output runs a command and returns its standard output, trimmed.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, &stderr)
	}
	return string(bytes.TrimSpace(out)), nil
}
