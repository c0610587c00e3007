// The small pieces that every view uses.

import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { withValue } from "../lib/forms.js";
import { useNow } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { pickedWorkspace, useWorkspace, useWorkspaces } from "../lib/overview.js";
import { baseName, distinctLabel, elapsed } from "../lib/words.js";

/** @import { Children } from "../lib/html.js" */

const SHORT_WAIT_MS = 60_000;

/**
 * @param {{ of: { state: string, reason: string | null, needs_person?: boolean, no_changes?: boolean,
 *   retry_at?: string | null } }} props
 */
export function State({ of: { state, reason, needs_person, no_changes, retry_at } }) {
  if (state === "done" && (needs_person || no_changes)) {
    const words = ["done", no_changes && "no changes", needs_person && "with refusals"];
    return html`<span class="state limited">${words.filter(Boolean).join(", ")}</span>`;
  }
  const retry = new Date(retry_at ?? 0);
  const until =
    retry.getTime() > Date.now() + SHORT_WAIT_MS
      ? `, until ${retry.toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" })}`
      : "";
  return html`<span class="state ${state}">${reason ? `${state}: ${reason.replace("_", " ")}${until}` : state}</span>`;
}

/** @param {{ run: import("../types.js").Run }} props */
export function Elapsed({ run }) {
  return elapsed(run, useNow());
}

/**
 * One of Blitz's own messages, in which backticks mark commands.
 * @param {{ text: string }} props
 */
export function Message({ text }) {
  return text.split("`").map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));
}

/** @param {{ error?: Error | null, retry?: () => void }} props */
export function Problem({ error, retry }) {
  if (!error) return null;
  return html`<div class="note error" role="alert">
    <p><${Message} text=${error.message} /></p>
    ${retry && html`<button type="button" onClick=${retry}>Try again</button>`}
  </div>`;
}

/** @param {{ of?: string[] }} props */
export function Warnings({ of = [] }) {
  return of.map((text) => html`<div class="note warning"><p><${Message} text=${text} /></p></div>`);
}

/** @param {{ title: string, children: Children }} props */
export function Empty({ title, children }) {
  return html`<div class="empty"><h2>${title}</h2>${children}</div>`;
}

/**
 * What to show in place of something from `useLoad` that is not there.
 * @param {{ of?: { error?: Error, reload: () => void } }} props
 */
export function Pending({ of }) {
  if (of?.error) return html`<${Problem} error=${of.error} retry=${of.reload} />`;
  return html`<p class="loading" role="status">Loading…</p>`;
}

/**
 * An `error` is about its value. The field opens any fold that it is in, to show that.
 * @param {{ label: string, hint?: string, error?: string, wide?: boolean, children: Children }} props
 */
export function Field({ label, hint, error, wide, children }) {
  const field = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    if (!error) return;
    field.current?.closest("details")?.setAttribute("open", "");
    field.current?.scrollIntoView({ block: "center" });
  }, [error]);
  return html`<div class="field ${wide ? "wide" : ""} ${error ? "wrong" : ""}" ref=${field}>
    <label><span>${label}</span>${children}</label>
    ${error && html`<small role="alert"><${Message} text=${error} /></small>`}
    ${hint && html`<small>${hint}</small>`}
  </div>`;
}

/**
 * A text box with suggestions. Other props go to the input.
 * @param {{ options: string[] }} props
 */
export function Suggesting({ options, ...props }) {
  const id = useId();
  return html`<input list=${id} autocomplete="off" spellcheck=${false} ...${props} />
    <datalist id=${id}>${options.map((option) => html`<option value=${option} />`)}</datalist>`;
}

/**
 * It shows the folder that counts, even if that was typed elsewhere `instead`.
 * @param {{ instead?: string, onPick?: () => void }} props
 */
export function WorkspacePicker({ instead, onPick }) {
  const picked = useWorkspace();
  const current = instead || picked;
  const all = [...new Set([...useWorkspaces(), current])];
  /** @param {string} path */
  function pick(path) {
    if (path === instead) return;
    pickedWorkspace.set(path);
    onPick?.();
  }
  return html`<select aria-label="Workspace" title=${current} value=${current} onChange=${withValue(pick)}>
    ${all.map((path) => html`<option value=${path}>${path === instead ? path : distinctLabel(path, all, baseName)}</option>`)}
  </select>`;
}
