import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "./api.js";
import { overview } from "./overview.js";
import { useStore } from "./store.js";

/**
 * What `load` gives. It is loaded again when `keys` change, after an outage, and at `reload()`, which keeps the
 * old value on show meanwhile.
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown[]} keys
 * @returns {{ value?: T, error?: Error, reload: () => void }}
 */
export function useLoad(load, keys) {
  const [round, setRound] = useState(0);
  const [got, setGot] = useState(/** @type {{ key: string, value?: T, error?: Error } | null} */ (null));
  const isCutOff = Boolean(useStore(overview).outage);
  const key = JSON.stringify(keys);
  useEffect(() => {
    let isWanted = !(isCutOff && got?.key === key);
    if (isWanted) {
      load().then(
        (value) => isWanted && setGot({ key, value }),
        (error) => isWanted && setGot({ key, error }),
      );
    }
    return () => {
      isWanted = false;
    };
  }, [key, round, isCutOff]);
  return { ...(got?.key === key ? got : {}), reload: () => setRound((before) => before + 1) };
}

/** Something that a person asks for. `act` does it unless one is under way, and keeps its error to be shown. */
export function useAction() {
  const [state, setState] = useState(/** @type {{ busy: boolean, error?: Error }} */ ({ busy: false }));
  const isBusy = useRef(false);
  const isCutOff = Boolean(useStore(overview).outage);
  useEffect(() => {
    const isStale = !isCutOff && state.error instanceof ApiError && state.error.status === "UNAVAILABLE";
    if (isStale) setState({ busy: false });
  }, [isCutOff]);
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
