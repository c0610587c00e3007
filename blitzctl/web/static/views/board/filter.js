// Which runs the board shows.

import { withValue } from "../../lib/forms.js";
import { html } from "../../lib/html.js";
import { keptStore, useStore } from "../../lib/store.js";
import { baseName, distinctLabel, isInQueue, isLive } from "../../lib/words.js";

/** @import { Overview } from "../../lib/overview.js" */
/** @import { Run } from "../../types.js" */

/** @type {Record<string, (run: Run, now: Overview) => boolean>} */
const STATES = {
  "Needs you": (run, now) => run.open_requests > 0 || now.failed.has(run.id) || now.toReview.has(run.id),
  Live: isLive,
  "To review": (run, now) => now.toReview.has(run.id),
  Landing: isInQueue,
  Failed: (run, now) => ["failed", "limited"].includes(run.state) || now.failed.has(run.id),
  Done: (run) => run.state === "done",
  Stopped: (run) => run.state === "stopped",
};
const ANY = { state: "", workspace: "", text: "" };

const filter = keptStore("filter", ANY);

/** @param {Overview} now */
export function useFiltered(now) {
  const { state, workspace, text } = useStore(filter);
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {Run} run */
  function hasWords({ id, prompt, agent, model, branch, error, proof }) {
    const facts = words.length
      ? [id, prompt, agent, model, branch, error, proof?.verdict].join(" ").toLowerCase()
      : "";
    return words.every((word) => facts.includes(word));
  }
  return (now.runs ?? []).filter(
    (run) =>
      (!workspace || run.workspace === workspace) && (STATES[state]?.(run, now) ?? true) && hasWords(run),
  );
}

/** @param {{ runs: Run[] }} props */
export function Filters({ runs }) {
  const now = useStore(filter);
  const workspaces = [...new Set([...runs.map((run) => run.workspace), now.workspace])]
    .filter(Boolean)
    .sort();
  /** @param {keyof typeof ANY} name */
  const bound = (name) => ({
    value: now[name],
    onInput: withValue((value) => filter.set({ ...filter.value, [name]: value })),
  });
  return html`<search class="actions filters">
    <input type="search" aria-label="Find runs" placeholder="Find runs" ...${bound("text")} />
    <select aria-label="Only in the state" ...${bound("state")}>
      <option value="">Any state</option>
      ${Object.keys(STATES).map((name) => html`<option>${name}</option>`)}
    </select>
    <select aria-label="Only in the folder" ...${bound("workspace")}>
      <option value="">Everywhere</option>
      ${workspaces.map((path) => html`<option key=${path} value=${path}>${distinctLabel(path, workspaces, baseName)}</option>`)}
    </select>
    ${Object.values(now).some(Boolean) && html`<button type="button" class="quiet" onClick=${() => filter.set(ANY)}>Show all</button>`}
  </search>`;
}
