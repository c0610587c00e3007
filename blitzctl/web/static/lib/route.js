import { Store } from "./store.js";

const current = () => location.hash.split("/").slice(1).map(decodeURIComponent);

/** The parts of the address after `#/`. */
export const route = new Store(current());
addEventListener("hashchange", () => route.set(current()));

/** @param {string[]} parts */
export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = href(...parts);
}
