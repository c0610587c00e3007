// A list of runs, each above its tasks. A long one is drawn in parts.

import { useMemo, useState } from "preact/hooks";
import { html } from "../../lib/html.js";
import { href } from "../../lib/route.js";
import { baseName, canReview, dollars, elapsed, isLive, modelLabel, moment } from "../../lib/words.js";
import { Elapsed, State } from "../../parts/basics.js";
import { LandingState, Verdict } from "../../parts/proof.js";

/** @import { Children } from "../../lib/html.js" */
/** @import { Run } from "../../types.js" */

const MORE_ROWS = 50;

/**
 * `tick` gives what stands before a run. A list that is not of one workspace says `where` each is.
 * @param {{ runs: Run[], atFirst: number, where?: boolean, tick?: (run: Run) => Children }} props
 */
export function Rows({ runs, atFirst, where, tick }) {
  const [more, setAsked] = useState(0);
  const asked = Math.max(atFirst, more);
  const rows = asTree(runs);
  const left = rows.length - asked;
  return html`<ul class="card runs">
      ${rows.slice(0, asked).map(
        ({
          run,
          depth,
        }) => html`<li key=${run.id} class="run ${depth ? "below" : ""} ${tick ? "ticked" : ""}" style=${{ "--depth": depth }}>
          ${tick && html`<span class="pick">${tick(run)}</span>`}<${Cells} run=${run} where=${where} />
        </li>`,
      )}
    </ul>
    ${left > 0 && html`<button type="button" class="quiet" onClick=${() => setAsked(asked + MORE_ROWS)}>Show more (${left} left)</button>`}`;
}

/**
 * Each run, and then the tasks below it, oldest first.
 * @param {Run[]} runs
 */
function asTree(runs) {
  const ids = new Set(runs.map((run) => run.id));
  const below = Map.groupBy(runs, ({ parent }) => (parent && ids.has(parent) ? parent : ""));
  /** @type {(run: Run, depth: number) => { run: Run, depth: number }[]} */
  const branch = (run, depth) => [
    { run, depth },
    ...(below.get(run.id) ?? []).toReversed().flatMap((task) => branch(task, depth + 1)),
  ];
  return (below.get("") ?? []).flatMap((run) => branch(run, 0));
}

/**
 * A change to one run leaves the other rows as they are.
 * @param {{ run: Run, where?: boolean }} props
 */
function Cells({ run, where }) {
  return useMemo(() => cells(run, where), [run]);
}

/**
 * @param {Run} run
 * @param {boolean} [where]
 */
function cells(run, where) {
  const facts = [
    run.id,
    where && baseName(run.workspace),
    run.worker && `worker ${run.worker}`,
    run.agent,
    modelLabel(run.model),
    run.branch,
  ];
  const landing = run.state === "done" ? run.landing : null;
  const cause = run.error || (landing?.state !== "landed" && landing?.detail);
  return html`<div class="about">
      <a class="prompt" href=${href("runs", run.id)} title=${run.prompt}>${run.prompt}</a>
      <span class="muted small clipped">${facts.filter(Boolean).join(" · ")}</span>
      ${cause && html`<span class="small clipped cause ${landing?.state ?? run.state}" title=${cause}>${cause}</span>`}
      ${!cause && run.proof && html`<span class="muted small clipped">${run.proof.evidence}</span>`}
    </div>
    <div class="run-state">
      ${canReview(run) && html`<a class="button" href=${href("review", run.id)} aria-label="Review ${run.id}">Review</a>`}
      <${Verdict} of=${run.proof} />
      ${landing ? html`<${LandingState} of=${landing} />` : html`<${State} of=${run} />`}
    </div>
    <span class="figure" title="Started ${moment(run.created_at)}">
      ${isLive(run) ? html`<${Elapsed} run=${run} />` : elapsed(run, 0)}
    </span>
    <span class="figure" title=${run.cost_usd === null ? "Its model's price is not known" : "With its tasks"}>
      ${dollars(run.cost_usd)}
    </span>`;
}
