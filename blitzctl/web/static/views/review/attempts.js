// The attempts of a best-of run, side by side.

import { html } from "../../lib/html.js";
import { count, dollars, duration, modelLabel } from "../../lib/words.js";
import { State } from "../../parts/basics.js";
import { Counts } from "../../parts/diff.js";
import { Verdict } from "../../parts/proof.js";
import { WorktreeState } from "./decision.js";
import { CheckState } from "./result.js";

/** @import { Attempt, Worktree } from "../../types.js" */

/** @param {{ of: Attempt[], worktrees: Worktree[], shown: string, pick: (task: string) => void }} props */
export function Attempts({ of, worktrees, shown, pick }) {
  /** @param {Attempt} attempt */
  function card(attempt) {
    return html`<article class="card" key=${attempt.task} aria-label=${attempt.task} aria-current=${attempt.task === shown}>
      <header class="actions">
        <h2>${attempt.rank ? `Rank ${attempt.rank}` : "Unranked"}</h2>
        <span class="muted small">${attempt.task}</span>
        <${WorktreeState} of=${worktrees.find(({ path }) => path === attempt.checkout?.path)} />
      </header>
      <dl>
        <dt>Model</dt><dd>${modelLabel(attempt.model)}</dd>
        <dt>State</dt><dd><${State} of=${attempt} /></dd>
        <dt>Check</dt><dd><${CheckState} passed=${attempt.check_passed} /> ${attempt.proof?.verdict !== "passed" && html`<${Verdict} of=${attempt.proof} />`}</dd>
        <dt>Diff</dt><dd>${count(attempt.total_files, "file")} <${Counts} of=${attempt} /></dd>
        <dt>Cost</dt><dd>${dollars(attempt.cost_usd)}</dd>
        <dt>Time</dt><dd>${duration(attempt.worked_seconds)}</dd>
      </dl>
      <button type="button" onClick=${() => pick(attempt.task)}>
        ${attempt.task === shown ? "Shown below" : `Show ${attempt.task}`}
      </button>
    </article>`;
  }
  return html`<section class="attempts" aria-label="Attempts">${of.map(card)}</section>`;
}
