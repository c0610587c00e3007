import { html } from "../lib/html.js";

/** @param {{ id?: string }} props */
export function Review({ id }) {
  return html`<main class="page">${id}</main>`;
}
