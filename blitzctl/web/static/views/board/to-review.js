// The finished work that waits for a person, and landing several changes at once.

import { useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { useAction, useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { overview } from "../../lib/overview.js";
import { count } from "../../lib/words.js";
import { Problem } from "../../parts/basics.js";
import { SteadyButton } from "../../parts/steady.js";
import { Rows } from "./rows.js";

/** @import { Run } from "../../types.js" */

/**
 * `above` changes when what stands above it does.
 * @param {{ runs: Run[], above: unknown }} props
 */
export function ToReview({ runs, above }) {
  // A tick is for the tree that was proved, so it is gone once the run has other work.
  const [ticks, setTicks] = useState(/** @type {Record<string, string | undefined>} */ ({}));
  const { act, busy, error } = useAction(ticks);
  const waiting = runs.filter((run) => overview.value.toReview.has(run.id));
  const checked = waiting.filter((run) => run.proof);
  const ticked = checked.filter((run) => ticks[run.id] === run.proof?.tree);
  const one = new Map(checked.map((run) => [run.workspace, run.id]));
  const branches = useLoad(() => branchesOf(one), [...one.keys()].sort(), error).value;
  /** @param {Run} run */
  const targetOf = (run) =>
    run.landing && run.landing.state !== "stopped" ? run.landing.target : branches?.get(run.workspace);
  const targets = [...new Set(ticked.map(targetOf))].join(", ");
  const safe = checked.filter((run) => !run.proof?.needs_review);
  const hasAll = safe.length > 0 && safe.every((run) => ticked.includes(run));
  /** @param {Run[]} chosen */
  const choose = (chosen) => setTicks(Object.fromEntries(chosen.map((run) => [run.id, run.proof?.tree])));
  /** @param {Run} run */
  const toggle = (run) =>
    choose(ticked.includes(run) ? ticked.filter((each) => each !== run) : [...ticked, run]);
  /** @param {Run} run */
  const tick = (run) =>
    checked.includes(run) &&
    html`<label><input type="checkbox" aria-label="Select ${run.id}" checked=${ticked.includes(run)} onChange=${() => toggle(run)} /></label>`;
  return html`<section aria-label="To review">
    <header class="actions">
      <h2>To review</h2>
      <span class="muted small">${waiting.length}</span>
      ${
        checked.length > 0 &&
        html`<label class="tick small tally" title="All that passed their checks, and changed no test to do so">
            <input type="checkbox" checked=${hasAll} disabled=${!safe.length} onChange=${() => choose(hasAll ? [] : safe)} />All that passed
          </label>
          <${SteadyButton} on=${[above, [...(branches ?? [])]]} class="primary" disabled=${busy || !ticked.length || !branches} onClick=${() => act(() => land(ticked, targetOf))}>
            Land${ticked.length > 0 && ` ${count(ticked.length, "change")} on ${targets}`}
          <//>`
      }
    </header>
    <${Problem} error=${error} />
    <${Rows} runs=${runs} atFirst=${hasAll ? runs.length : 10} where tick=${checked.length ? tick : undefined} />
  </section>`;
}

/**
 * The branch that each workspace is on.
 * @param {Map<string, string>} runs Workspace -> one of its runs that has a worktree.
 */
async function branchesOf(runs) {
  const branches = new Map();
  for (const [directory, name] of runs) {
    const listed = await call("ListWorktrees", { directory, name }).catch(() => null);
    branches.set(directory, listed?.worktrees[0].target);
  }
  return branches;
}

/**
 * @param {Run[]} runs
 * @param {(run: Run) => string | undefined} targetOf
 */
async function land(runs, targetOf) {
  const reasons = [];
  for (const [directory, own] of Map.groupBy(runs, (run) => run.workspace)) {
    const seen = Object.fromEntries(
      own.map((run) => [run.id, { tree: run.proof?.tree, target: targetOf(run) }]),
    );
    const { left } = await call("StartLandings", {
      directory,
      names: Object.keys(seen),
      seen,
      background: true,
    });
    reasons.push(...left.map(({ name, reason }) => `${name} is left: ${reason}`));
  }
  if (reasons.length) throw new Error(reasons.join("\n"));
}
