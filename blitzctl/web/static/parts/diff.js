import { html } from "../lib/html.js";

/** @param {{ text: string }} props A unified diff of any number of files. */
export function Diff({ text }) {
  return html`<pre><code>${text}</code></pre>`;
}
