package com.github.copilotd.client;

import com.github.copilotd.v1.Callback;
import com.github.copilotd.v1.CallbackClosed;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.Map;

/** Gives each callback one job, however often it is offered. Only the stream's thread calls it, and it never blocks. */
final class Dispatcher {
  /** How many finished jobs are remembered. They pile up only when their callbacks close while there is no stream. */
  private static final int REMEMBERED = 1024;

  private record Key(String sessionId, String callbackId) {}

  private final Map<Key, Job> jobs = new LinkedHashMap<>();
  private final Link link;
  private final Threads threads;
  private final Lifetime life;
  private final Routes routes;

  Dispatcher(Link link, Threads threads, Lifetime life, Routes routes) {
    this.link = link;
    this.threads = threads;
    this.life = life;
    this.routes = routes;
  }

  void offered(Callback callback) {
    Key key = new Key(callback.getSessionId(), callback.getCallbackId());
    Job known = jobs.get(key);
    if (known != null && known.takeOver(callback)) {
      return;
    }
    forget(key);
    Job job = new Job(link, threads, life.child(), callback);
    jobs.put(key, job);
    job.start(routes);
  }

  void closed(CallbackClosed closed) {
    forget(new Key(closed.getSessionId(), closed.getCallbackId()));
  }

  /** Makes up for the closings that no stream has told of. */
  void reconnected() {
    long excess = jobs.values().stream().filter(Job::isSettled).count() - REMEMBERED;
    for (Iterator<Job> oldest = jobs.values().iterator(); oldest.hasNext(); ) {
      Job job = oldest.next();
      if (excess > 0 && job.isSettled()) {
        excess--;
        oldest.remove();
        job.end();
      } else {
        job.verify();
      }
    }
  }

  private void forget(Key key) {
    Job job = jobs.remove(key);
    if (job != null) {
      job.end();
    }
  }
}
