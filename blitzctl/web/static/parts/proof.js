// What a change's check is worth, and how far it has come in the landing queue.

import { html } from "../lib/html.js";

/** @import { Landing, Proof } from "../types.js" */

/** @type {Record<string, [string, string] | undefined>} State -> its words and its tone. */
const LANDINGS = {
  planned: ["will land", ""],
  queued: ["queued to land", "running"],
  revising: ["back with its agent", "running"],
  waiting: ["waits to land", "waiting"],
  landing: ["landing", "running"],
  landed: ["landed", "done"],
  empty: ["nothing to land", ""],
  failed: ["not landed", "failed"],
  stopped: ["not landed", ""],
};

/** @param {{ of?: Proof | null }} props */
export function Verdict({ of }) {
  if (!of) return null;
  const tone = of.needs_review ? "waiting" : of.verdict === "proven" ? "done" : "";
  return html`<span class="state ${tone}" title=${of.evidence}>${of.verdict.replace("_", " ")}${of.flaky && ", flaky"}</span>`;
}

/** @param {{ of: Landing }} props */
export function LandingState({ of }) {
  const [words, tone] = LANDINGS[of.state] ?? [of.state, ""];
  return html`<span class="state ${tone}" title="On ${of.target}">${words}</span>`;
}
