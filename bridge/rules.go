package bridge

import (
	"context"
	"os"
	"path"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/copilotd/copilotd/bridge/internal/callback"
	"github.com/copilotd/copilotd/bridge/internal/machine"
)

// HasRules reports whether the tenant has permission rules, which nothing may be allowed to go around.
func (t *Tenant) HasRules() bool { return t.settings.Rules != nil }

// runHook answers one of the runtime's hooks. With rules, a tool call is judged after the client's hook, on the arguments
// that it leaves. A failure then denies, since the runtime takes an error for consent.
func (l *link) runHook(ctx context.Context, kind *callback.Kind, request callback.Request) (any, error) {
	var vetting *callback.Vetting
	var unreadable error
	if l.plan.Rules() != nil {
		vetting, unreadable = callback.NewVetting(l.plan, request.Data)
	}
	l.redact(request.Data)
	result, err := await(ctx, kind.Read(l.plan, request), l.input, l.attended.Done())
	if vetting == nil {
		return result, err
	}
	open, unheeded := vetting.Heed(result)
	switch {
	case unreadable != nil || err != nil || unheeded != nil:
		return callback.Halt(nil), nil //nolint:nilerr // See above.
	case !open:
		return result, nil
	}
	return l.vet(ctx, vetting), nil
}

// startPatience is how long a hook waits for the event that starts its call.
const startPatience = 2 * time.Second

func (l *link) vet(ctx context.Context, vetting *callback.Vetting) any {
	if l.plan.HostAccess() && l.session.tenant.pool.SharesDisk() {
		followLinks(&vetting.Call)
	}
	id, results := uuid.NewString(), make(chan any, 1)
	l.input(func(m *machine.Machine) { m.Vet(id, vetting, func(result any) { results <- result }) })
	defer time.AfterFunc(startPatience, func() { l.input(func(m *machine.Machine) { m.Hurry(id) }) }).Stop()
	select {
	case result := <-results:
		return result
	case <-l.attended.Done():
	case <-ctx.Done():
		l.input(func(m *machine.Machine) {
			m.Hurry(id)
			m.Cancel(id)
		})
	}
	return callback.Halt(nil)
}

// followLinks notes where a call's paths really lead. It happens here because the machine does no I/O.
func followLinks(call *callback.Call) {
	action := call.Common
	call.Links, call.RealCwd = map[string][]string{}, realPath("/", action.Cwd)
	for _, action.Path = range call.Paths() {
		if clean, target := action.CleanPath(), realPath(call.RealCwd, action.Path); target != clean {
			call.Links[clean] = append(call.Links[clean], target)
		}
	}
}

// maxLinks is more than a kernel follows in one path.
const maxLinks = 64

// realPath is where the kernel would take a path from a real directory. Unlike filepath.EvalSymlinks it goes on past what
// does not exist, as a file about to be written does not, or the target of a link to it.
func realPath(at, name string) string {
	for links := 0; name != ""; {
		if path.IsAbs(name) {
			at = "/"
		}
		step, rest, _ := strings.Cut(strings.TrimLeft(name, "/"), "/")
		next := path.Join(at, step)
		if target, err := os.Readlink(next); err == nil && links < maxLinks {
			name, links = target+"/"+rest, links+1
		} else {
			at, name = next, strings.TrimLeft(rest, "/")
		}
	}
	return at
}
