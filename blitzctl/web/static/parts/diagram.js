import { html } from "../lib/html.js";

/** @param {{ source: string }} props */
export function Diagram({ source }) {
  return html`<pre><code>${source}</code></pre>`;
}
