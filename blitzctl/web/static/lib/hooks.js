import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, call } from "./api.js";
import { overview } from "./overview.js";
import { useStore } from "./store.js";

/**
 * What `load` gives. It is loaded anew when `keys` change. After an outage, at `reload()` and when `version`
 * changes, it is loaded again while the old value stays on show.
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown[]} keys
 * @param {unknown} [version]
 * @returns {{ value?: T, error?: Error, reload: () => void }}
 */
export function useLoad(load, keys, version) {
  const [round, setRound] = useState(0);
  const [result, setResult] = useState(
    /** @type {{ key: string, value?: T, error?: Error } | null} */ (null),
  );
  const isCutOff = Boolean(useStore(overview).outage);
  const key = JSON.stringify(keys);
  useEffect(() => {
    if (isCutOff && result?.key === key) return;
    let isWanted = true;
    load().then(
      (value) => isWanted && setResult({ key, value }),
      (error) => isWanted && setResult({ key, error }),
    );
    return () => {
      isWanted = false;
    };
  }, [key, version, round, isCutOff]);
  return { ...(result?.key === key ? result : {}), reload: () => setRound((before) => before + 1) };
}

/** @param {string} directory */
export function useModels(directory) {
  return useLoad(() => call("ListModels", { directory }), [directory]).value?.models ?? [];
}

/**
 * Something that a person asks for. `act` does it unless one is under way, and keeps its error to be shown
 * for as long as the view is `about` the same thing.
 * @param {unknown} [about]
 */
export function useAction(about) {
  const [state, setState] = useState(/** @type {{ busy: boolean, error?: Error }} */ ({ busy: false }));
  const isBusy = useRef(false);
  const isCutOff = Boolean(useStore(overview).outage);
  useEffect(() => {
    const isStale = !isCutOff && state.error instanceof ApiError && state.error.status === "UNAVAILABLE";
    if (isStale) setState({ busy: false });
  }, [isCutOff]);
  useEffect(() => setState(({ busy }) => ({ busy })), [about]);
  /** @param {() => Promise<unknown>} work */
  async function act(work) {
    if (isBusy.current) return;
    isBusy.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: /** @type {Error} */ (error) });
    }
    isBusy.current = false;
  }
  return { ...state, act };
}

/** The time in milliseconds, afresh each second. */
export function useNow() {
  const [, setTick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now();
}
