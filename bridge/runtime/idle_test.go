package runtime

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestProcessesStartOnDemandAndStopWhenIdle(t *testing.T) {
	inColdBubble(t, PoolConfig{}, func(t *testing.T, p *Pool, ft *fakeTransport) {
		time.Sleep(time.Hour)
		wantState(t, p, StateIdle, 0)
		if n := len(ft.started()); n != 0 || p.Status().Version != Version {
			t.Fatalf("%d starts with no demand, and the status %+v", n, p.Status())
		}
		g := seat(t, p, "s")
		time.Sleep(time.Hour)
		g.Release()
		time.Sleep(time.Minute - ms)
		must(t, p.Call(t.Context(), "ping", nil, nil)) // sets the clock back
		time.Sleep(time.Minute - ms)
		wantSeats(t, p, 0)
		wantState(t, p, StateReady, 0)
		time.Sleep(ms)
		wantState(t, p, StateIdle, 0)
		if n := len(ft.started()); n != 1 || !g.fake().shutDown.Load() {
			t.Errorf("%d starts, want one that is stopped in order", n)
		}
		must(t, p.Call(t.Context(), "ping", nil, nil))
		wantSeats(t, p, 0)
	})
}

func TestProcessThatNobodyWaitsForAnyMoreStops(t *testing.T) {
	inColdBubble(t, PoolConfig{}, func(t *testing.T, p *Pool, _ *fakeTransport) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		wantError(t, p.Call(ctx, "ping", nil, nil), context.Canceled)
		time.Sleep(time.Minute)
		wantState(t, p, StateIdle, 0)
	})
}

func TestBrokenIsNotIdle(t *testing.T) {
	inColdBubble(t, PoolConfig{IdleTimeout: time.Second}, func(t *testing.T, p *Pool, ft *fakeTransport) {
		ft.broken.Store(true)
		wantError(t, p.Call(t.Context(), "ping", nil, nil), ErrCrashLoop)
		time.Sleep(crashLoopBackoff + ms)
		wantState(t, p, StateCrashLoop, 6)
		ft.broken.Store(false)
		time.Sleep(crashLoopBackoff + time.Second)
		wantState(t, p, StateIdle, 6)
		wantWait(t, 0, func() { seat(t, p, "s") })
	})
}

func TestExistingRuntimeStaysConnected(t *testing.T) {
	inColdBubble(t, PoolConfig{URL: "1"}, func(t *testing.T, p *Pool, _ *fakeTransport) {
		time.Sleep(time.Hour)
		wantSeats(t, p, 0)
		wantState(t, p, StateReady, 0)
	})
}

func TestSweepTemp(t *testing.T) {
	home, outside := t.TempDir(), t.TempDir()
	temp := filepath.Join(home, tempName)
	write := func(path string) time.Time {
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, nil, 0o600))
		info, err := os.Stat(path)
		must(t, err)
		return changedAt(info)
	}
	wantFiles := func(exist bool, paths ...string) {
		t.Helper()
		for _, path := range paths {
			if _, err := os.Lstat(path); (err == nil) != exist {
				t.Errorf("%s exists: %t", path, !exist)
			}
		}
	}
	write(outside + "/file")
	write(home + "/session-state/file")
	write(temp + "/old/file")
	must(t, os.Symlink(outside, temp+"/link"))
	must(t, syscall.Mkfifo(temp+"/pipe", 0o600))
	cutoff := write(temp + "/mixed/old").Add(time.Nanosecond)
	eventually(t, "the disk's clock has moved", func() bool { return write(temp + "/mixed/new").After(cutoff) })
	must(t, os.Chtimes(temp+"/mixed/new", time.Unix(1, 0), time.Unix(1, 0))) // as unpacked from an archive

	must(t, sweepTemp(t.Context(), home, cutoff))
	wantFiles(false, temp+"/old", temp+"/link", temp+"/mixed/old")
	wantFiles(true, temp+"/mixed/new", temp+"/pipe", outside+"/file")

	must(t, os.RemoveAll(temp))
	must(t, os.Symlink("session-state", temp))
	must(t, sweepTemp(t.Context(), home, cutoff))
	wantFiles(true, home+"/session-state/file")
}
