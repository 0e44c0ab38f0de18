package com.github.copilotd.client;

import io.grpc.Context;
import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/** A client's threads. They are daemons, and stop with the client, after which a task is dropped. */
final class Threads {
  private final ThreadPoolExecutor pool = new ThreadPoolExecutor(0, Integer.MAX_VALUE, 30, TimeUnit.SECONDS,
      new SynchronousQueue<>(), daemons("copilotd-"), new ThreadPoolExecutor.DiscardPolicy());
  private final ScheduledThreadPoolExecutor timer =
      new ScheduledThreadPoolExecutor(1, daemons("copilotd-timer-"), new ThreadPoolExecutor.DiscardPolicy());
  private final Executor handlers;

  /** With no executor for handlers, they run on the thread that has prepared their callback. */
  Threads(Executor handlers) {
    this.handlers = handlers == null ? Runnable::run : handlers;
    timer.setRemoveOnCancelPolicy(true);
  }

  Executor handlers() {
    return handlers;
  }

  /** Runs a task that may block, outside any caller's gRPC context. */
  void start(Runnable task) {
    pool.execute(Context.ROOT.wrap(task));
  }

  /** Starts a task after a delay, unless the lifetime ends first. */
  void startAfter(Lifetime life, Duration delay, Runnable task) {
    Lifetime waiting = life.child();
    Future<?> due = timer.schedule(() -> {
      if (waiting.end()) {
        start(task);
      }
    }, TimeUnit.NANOSECONDS.convert(delay), TimeUnit.NANOSECONDS);
    waiting.onEnd(() -> due.cancel(false));
  }

  /** Repeats a task, which must not block, until the lifetime ends. */
  void repeat(Lifetime life, Duration period, Runnable task) {
    Future<?> due = timer.scheduleWithFixedDelay(task, period.toNanos(), period.toNanos(), TimeUnit.NANOSECONDS);
    life.onEnd(() -> due.cancel(false));
  }

  void stop() {
    timer.shutdownNow();
    pool.shutdown();
  }

  private static ThreadFactory daemons(String prefix) {
    AtomicInteger count = new AtomicInteger();
    return task -> {
      Thread thread = new Thread(null, task, prefix + count.incrementAndGet(), 0, false);
      thread.setDaemon(true);
      return thread;
    };
  }
}
