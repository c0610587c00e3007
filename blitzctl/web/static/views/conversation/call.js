// A tool call or a check, in a line that unfolds.

import { html } from "../../lib/html.js";
import { visible } from "../../lib/words.js";
import { Diff } from "../../parts/diff.js";
import { Fold } from "./fold.js";

/** @import { Media } from "../../types.js" */
/** @import { CallItem } from "./log.js" */

/** @type {Record<string, string | undefined>} */
const MARKS = { ok: "✓", error: "✗", refused: "⊘", interrupted: "■", running: "●" };

/** @param {{ item: CallItem }} props */
export function Call({
  item: { tool, status, summary, brief, input, output, diff, media = [], session, seq },
}) {
  if (tool === "todo" && status === "ok") return null;
  const label = html`<span class="mark ${status}" role="img" aria-label=${status}>${MARKS[status] ?? "○"}</span>
    <code class="tool">${tool}</code>
    <span class="clipped mono" title=${summary}>${visible(summary ?? "")}</span>
    <span class="brief clipped muted small" title=${brief}>${status === "refused" ? `refused: ${brief}` : brief}</span>`;
  const details = html`${input && html`<${Arguments} text=${input} />`}
    ${(output || !input) && html`<pre tabindex="0" aria-label="Output">${output || "No output."}</pre>`}`;
  const change =
    diff &&
    html`<div class="change"><${Diff} text=${diff} /></div>
      <${Fold} kind="aside" label="Arguments and output">${details}<//>`;
  return html`<${Fold} kind="call" label=${label} isOpen=${Boolean(diff) || tool === "user"}>${change || details}<//>
    <${Pictures} media=${media} session=${session} seq=${seq} />`;
}

/** @param {{ text: string }} props As the model wrote them, so perhaps not JSON. */
function Arguments({ text }) {
  try {
    return html`<dl class="arguments">
      ${Object.entries(JSON.parse(text)).map(
        ([name, value]) =>
          html`<dt class="muted mono">${name}</dt><dd class="mono verbatim">${typeof value === "string" ? value : JSON.stringify(value)}</dd>`,
      )}
    </dl>`;
  } catch {
    return html`<pre tabindex="0" aria-label="Arguments">${text}</pre>`;
  }
}

/** @param {{ media: Media[], session: string, seq: number }} props All the media of one event. */
export function Pictures({ media, session, seq }) {
  return media.map(({ media_type, name, width, height }, index) =>
    media_type.startsWith("image/")
      ? html`<img
          class="picture"
          src="media/${session}/${seq}/${index}"
          alt=${name || "A picture"}
          width=${width || undefined}
          height=${height || undefined}
          loading="lazy"
        />`
      : html`<p class="remark muted small">${name} (${media_type})</p>`,
  );
}
