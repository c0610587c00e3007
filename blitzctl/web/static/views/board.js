// Every run: first what needs a person, then the landing queue, then the rest by workspace.

import { html } from "../lib/html.js";
import { overview, showsAll } from "../lib/overview.js";
import { useStore } from "../lib/store.js";
import { baseName, count, isInQueue, isLive } from "../lib/words.js";
import { Empty, Pending } from "../parts/basics.js";
import { RequestCards } from "../parts/request.js";
import { Filters, useFiltered } from "./board/filter.js";
import { Rows } from "./board/rows.js";
import { ToReview } from "./board/to-review.js";
import { StartForm } from "./start.js";

/** @import { Overview } from "../lib/overview.js" */
/** @import { Run } from "../types.js" */

export function Board() {
  const now = useStore(overview);
  const { runs, requests } = now;
  const all = useStore(showsAll);
  const shown = useFiltered(now);
  if (!runs) return html`<main class="page"><${Pending} /></main>`;
  const { failed = [], toReview = [], queued = [], rest = [] } = bySection(shown, now);
  return html`<main class="page board">
    <h1 class="visually-hidden">Board</h1>
    ${
      requests.length > 0 &&
      html`<section key="requests" aria-label="Waiting for you">
        <h2>Waiting for you</h2>
        <div class="requests"><${RequestCards} of=${requests} /></div>
      </section>`
    }
    ${runs.length > 0 && html`<${Filters} key="filters" runs=${runs} />`}
    ${failed.length > 0 && html`<${Section} key="failed" title="Failed" runs=${failed} />`}
    ${toReview.length > 0 && html`<${ToReview} key="review" runs=${toReview} above=${[requests.length, failed.length]} />`}
    ${queued.length > 0 && html`<${Section} key="queued" title="Landing queue" runs=${queued.toSorted((a, b) => placeInQueue(a) - placeInQueue(b))} />`}
    <${StartForm} key="start" />
    ${byWorkspace(rest).map(([path, own]) => html`<${Workspace} key=${path} path=${path} runs=${own} />`)}
    ${runs.length > 0 && !shown.length && html`<${Empty} title="No run fits" />`}
    ${
      runs.length
        ? html`<label class="tick muted">
            <input type="checkbox" checked=${all} onChange=${() => showsAll.set(!all)} />Show older runs too
          </label>`
        : html`<${Empty} title="No runs yet">
            <p>Start one above, or in a terminal with <code>blitz --bg "fix the flaky test"</code>.</p>
          <//>`
    }
  </main>`;
}

/**
 * A task stands with the run above it, unless it needs a person itself. A run's own row tells of its landing.
 * @param {Run[]} runs
 * @param {Overview} now
 */
function bySection(runs, now) {
  const byId = new Map(runs.map((run) => [run.id, run]));
  const told = new Set((now.runs ?? []).filter((run) => run.kind !== "land").map((run) => run.landing?.run));
  /** @type {(run?: Run) => "failed" | "toReview" | "queued" | "rest"} */
  function sectionOf(run) {
    if (!run) return "rest";
    if (now.failed.has(run.id)) return "failed";
    if (isInQueue(run)) return "queued";
    return now.toReview.has(run.id) ? "toReview" : sectionOf(byId.get(run.parent ?? ""));
  }
  return Object.groupBy(
    runs.filter((run) => !told.has(run.id)),
    sectionOf,
  );
}

/** @param {Run} run */
const placeInQueue = (run) => Number(run.landing?.run?.split("-")[1] ?? 0);

/** @param {{ title: string, runs: Run[] }} props */
function Section({ title, runs }) {
  return html`<section aria-label=${title}>
    <header class="actions"><h2>${title}</h2><span class="muted small">${runs.filter((run) => !run.parent).length || ""}</span></header>
    <${Rows} runs=${runs} atFirst=${5} where />
  </section>`;
}

/** @param {Run[]} runs */
function byWorkspace(runs) {
  return liveFirst([...Map.groupBy(runs, (run) => run.workspace)], ([, own]) => own.some(isLive));
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => boolean} hasLiveWork
 */
function liveFirst(items, hasLiveWork) {
  return [...items.filter(hasLiveWork), ...items.filter((item) => !hasLiveWork(item))];
}

/** @param {{ path: string, runs: Run[] }} props */
function Workspace({ path, runs }) {
  const live = runs.filter(isLive).length;
  return html`<section aria-label=${baseName(path)}>
    <header class="heading">
      <h2>${baseName(path)}</h2>
      <span class="muted small clipped">${path}</span>
      <span class="muted small tally">${count(runs.filter((run) => !run.parent).length, "run")}${live ? `, ${live} live` : ""}</span>
    </header>
    <${Rows} runs=${[
      ...liveFirst(
        runs.filter((run) => !run.parent),
        isLive,
      ),
      ...runs.filter((run) => run.parent),
    ]} atFirst=${50} />
  </section>`;
}
