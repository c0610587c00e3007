import { html } from "../lib/html.js";

/** @param {{ id?: string }} props */
export function Conversation({ id }) {
  return html`<main class="page">${id}</main>`;
}
