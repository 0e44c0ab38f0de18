package com.github.copilotd.client;

import com.github.copilotd.v1.Entry;
import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * One pass over a turn's entries, which are read from the daemon as they are asked for. The last is the one in which
 * the turn ends, well or not: {@link TurnHandle#await()} then says which, at once. Gaps and recoveries are among them.
 */
public final class TurnEntries implements Iterable<Entry>, AutoCloseable {
  private final AtomicBoolean taken = new AtomicBoolean();
  private final Lifetime life;
  private final TurnReader reader;

  TurnEntries(Lifetime life, TurnReader reader) {
    this.life = life;
    this.reader = reader;
  }

  /**
   * Returns an iterator that blocks until the next entry has come.
   *
   * @throws IllegalStateException the second time
   */
  @Override
  public Iterator<Entry> iterator() {
    if (taken.getAndSet(true)) {
      throw new IllegalStateException("the entries are being read already: ask the turn for them again");
    }
    return new Iterator<>() {
      @Override
      public boolean hasNext() {
        boolean more = false;
        try {
          more = reader.hasNext();
          return more;
        } finally {
          if (!more) {
            close();
          }
        }
      }

      @Override
      public Entry next() {
        if (!hasNext()) {
          throw new NoSuchElementException("the turn has ended");
        }
        return reader.next();
      }
    };
  }

  /** Returns the entries as a stream, in place of the iterator. Closing the stream closes them. */
  public Stream<Entry> stream() {
    int traits = Spliterator.ORDERED | Spliterator.NONNULL;
    return StreamSupport.stream(Spliterators.spliteratorUnknownSize(iterator(), traits), false).onClose(this::close);
  }

  /** Stops reading. A thread that waits for an entry gets {@code CANCELLED}. The turn goes on. */
  @Override
  public void close() {
    life.end(CopilotdException.cancelled("the entries are closed"));
  }
}
