import { useEffect, useMemo, useState } from "preact/hooks";
import { watch } from "../../lib/api.js";
import { Store } from "../../lib/store.js";
import { Log } from "./log.js";

/** @import { Item } from "./log.js" */

/**
 * A session's log, kept current. The view hears of it once a frame, and of a delta only through `draft`.
 * `chunks` and `draft` change together, so that a reply never shows beside its own draft.
 * @param {string} id
 */
export function useLog(id) {
  const log = useMemo(() => Object.assign(new Log(), { asked: id }), [id]);
  const draft = useMemo(() => new Store(log.draft), [log]);
  const [shown, setShown] = useState(/** @type {{ log: Log, chunks: Item[][] } | null} */ (null));
  const [error, setError] = useState(/** @type {Error | null} */ (null));
  useEffect(() => {
    let frame = 0;
    let shownSeq = 0;
    function show() {
      frame = 0;
      if (log.seq !== shownSeq) setShown({ log, chunks: [...log.chunks] });
      shownSeq = log.seq;
      draft.set(log.draft);
    }
    const stop = watch(
      "WatchSession",
      () => {
        // A new stream sends the reply under way from its start.
        log.clearDraft();
        return { id: log.session || id, after_seq: log.seq, follow: true };
      },
      ({ events, caught_up }) => {
        for (const event of events) log.apply(event);
        if (!caught_up) return;
        log.asked = "";
        frame ||= requestAnimationFrame(show);
      },
      (failure) => failure.status !== "UNAVAILABLE" && setError(failure),
    );
    return () => {
      stop();
      cancelAnimationFrame(frame);
    };
  }, [log]);
  return { log, chunks: shown?.log === log ? shown.chunks : [], draft, error, isReady: Boolean(shown) };
}
