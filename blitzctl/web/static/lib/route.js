import { Store } from "./store.js";

function current() {
  const parts = location.hash.split("/").slice(1);
  try {
    return parts.map(decodeURIComponent);
  } catch {
    // It was cut off in the middle of an escape.
    return parts;
  }
}

/** The parts of the address after `#/`. */
export const route = new Store(current());
addEventListener("hashchange", () => route.set(current()));

/** @param {string[]} parts */
export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = href(...parts);
}
