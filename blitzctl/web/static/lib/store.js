import { useLayoutEffect, useState } from "preact/hooks";

/**
 * A value that outlives the views which show it.
 * @template T
 */
export class Store {
  /** @type {Set<(value: T) => void>} */
  #listeners = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    for (const listener of [...this.#listeners]) listener(value);
  }

  /**
   * @param {(value: T) => void} listener
   * @returns {() => void} What stops it.
   */
  listen(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/**
 * A store that also outlives a reload, as when a phone has put the tab away.
 * @template T
 * @param {string} name
 * @param {T} initial
 * @returns {Store<T>}
 */
export function keptStore(name, initial) {
  const store = new Store(JSON.parse(sessionStorage.getItem(name) ?? "null") ?? initial);
  store.listen((value) => sessionStorage.setItem(name, JSON.stringify(value)));
  return store;
}

/**
 * Whether a media query matches, kept current.
 * @param {string} query
 */
export function mediaStore(query) {
  const media = matchMedia(query);
  const store = new Store(media.matches);
  media.addEventListener("change", () => store.set(media.matches));
  return store;
}

/**
 * @template T
 * @param {Store<T>} store
 */
export function useStore(store) {
  const [, setSeen] = useState(store.value);
  useLayoutEffect(() => {
    setSeen(store.value);
    return store.listen(setSeen);
  }, [store]);
  return store.value;
}
