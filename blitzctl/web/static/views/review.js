// What a run made in its worktree, to be merged or removed.

import { useEffect, useRef } from "preact/hooks";
import { ApiError, call } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { overview } from "../lib/overview.js";
import { href } from "../lib/route.js";
import { useStore } from "../lib/store.js";
import { baseName, dollars, isLive, modelLabel } from "../lib/words.js";
import { Empty, Message, Pending, Problem, State } from "../parts/basics.js";
import { Clamped } from "../parts/clamped.js";
import { LandingState } from "../parts/proof.js";
import { SteadyButton } from "../parts/steady.js";
import { Attempts } from "./review/attempts.js";
import { Changes, useDiff } from "./review/changes.js";
import { Decision, useDecision } from "./review/decision.js";
import { Outcome } from "./review/outcome.js";
import { RunResult } from "./review/result.js";

/** @import { Landing, Run } from "../types.js" */
/** @import { LoadedDiff } from "./review/changes.js" */
/** @import { DecisionState } from "./review/decision.js" */

/**
 * The address names the attempt, so a reload shows the same one.
 * @param {{ id?: string, more?: string }} props
 */
export function Review({ id = "", more: picked = "" }) {
  const loaded = useLoad(() => load(id, picked), [id], picked);
  const decision = useDecision(loaded.reload, picked);
  useRefresh(loaded.value?.run, loaded.value?.shown, loaded.reload);
  // Until the attempt that was picked has loaded, the last one's diff and buttons must not stand for it.
  const current = loaded.value?.picked === picked ? loaded.value : undefined;
  const diff = useDiff(current?.worktree);
  if (!loaded.value) return html`<main class="page review"><${Pending} of=${loaded} /></main>`;
  const { run, shown, worktrees } = loaded.value;
  /** @param {string} task */
  const pick = (task) => location.replace(href("review", id, task));
  return html`<main class="page review">
    <${Heading} run=${run} />
    ${run.attempts.length > 0 && html`<${Attempts} of=${run.attempts} worktrees=${worktrees} shown=${picked || shown.id} pick=${pick} />`}
    ${current ? html`<${Work} key=${shown.id} ...${current} diff=${diff} decision=${decision} />` : html`<${Pending} />`}
  </main>`;
}

/** @param {Awaited<ReturnType<typeof load>> & { diff: LoadedDiff, decision: DecisionState }} props */
function Work({ run, shown, latest, worktree, diff, decision }) {
  const tree = diff.value?.tree;
  const firstTree = useRef("");
  // A change that the person has asked for is no surprise.
  firstTree.current = decision.sent ? "" : firstTree.current || (tree ?? "");
  const hasChanged =
    tree && firstTree.current && tree !== firstTree.current && !worktree?.merged && !worktree?.live;
  const landing = latest.landing ?? (run.worktree === shown.worktree ? run.landing : null);
  return html`<div class="deciding">
      ${worktree && html`<${Decision} key=${worktree.path} ...${{ worktree, tree, landing, decision }} run=${latest.id} />`}
      <${Outcome} of=${decision} beside=${worktree} latest=${latest} />
      <${Problem} error=${decision.error} />
      ${hasChanged && html`<p class="note warning">It has changed since you opened this page. The diff below is the new one.</p>`}
      ${landing && html`<${LandingNote} of=${landing} />`}
    </div>
    <${RunResult} run=${shown} latest=${latest} />
    ${
      worktree
        ? html`<${Changes} worktree=${worktree} diff=${diff} decision=${decision} />`
        : html`<${NoWorktree} run=${shown} hasLanded=${landing?.state === "landed"} decision=${decision} />`
    }`;
}

/** @param {{ of: Landing }} props */
function LandingNote({ of }) {
  const said = [`On ${of.target}${of.commit ? ` at ${of.commit.slice(0, 7)}` : ""}`, of.detail]
    .filter(Boolean)
    .join(": ");
  return html`<div class="actions" role="status" aria-label="Landing">
    <${LandingState} of=${of} /><span class="muted small"><${Message} text=${said} /></span>
  </div>`;
}

/**
 * `shown` is the run or one of its attempts, and `latest` is the last to work in that one's worktree.
 * @param {string} id
 * @param {string} picked
 */
async function load(id, picked) {
  const get = async (/** @type {string} */ id) => /** @type {Run} */ ((await call("GetRun", { id })).run);
  const run = await get(id);
  const shown = run.attempts.length ? await get(picked || run.attempts[0].task) : run;
  const names = new Set([shown.id, ...run.attempts.map(({ task }) => task)]);
  const worktrees = (await Promise.all([...names].map((name) => worktreeOf(name, run.workspace)))).flat();
  const worktree = worktrees.find(({ path }) => path === shown.worktree);
  const owner = !worktree || worktree.run === shown.id ? shown : await get(worktree.run);
  // The best attempt shares its parent's worktree, which therefore doesn't record what continues that attempt.
  const latest = (worktree ? owner.parent : owner.worktree) ? await get(owner.session) : owner;
  return { picked, run, shown, latest, worktree, worktrees };
}

/**
 * None, or one. Listing them all would inspect each worktree of the repository.
 * @param {string} name A run.
 * @param {string} directory
 */
async function worktreeOf(name, directory) {
  try {
    return (await call("ListWorktrees", { directory, name })).worktrees;
  } catch (error) {
    if (error instanceof ApiError && ["NOT_FOUND", "FAILED_PRECONDITION"].includes(error.status)) return [];
    throw error;
  }
}

/**
 * A terminal or an editor may change the worktree too, so coming back to the window looks again.
 * @param {Run | undefined} run
 * @param {Run | undefined} shown
 * @param {() => void} reload
 */
function useRefresh(run, shown, reload) {
  const related = (useStore(overview).runs ?? []).filter(
    (each) => each.id === run?.id || (each.worktree && each.worktree === shown?.worktree),
  );
  const progress = related
    .map((each) => `${each.id} ${each.state} ${each.turns} ${each.worktree} ${each.landing?.state}`)
    .join();
  useEffect(() => {
    if (run) reload();
  }, [progress]);
  useEffect(() => {
    addEventListener("focus", reload);
    return () => removeEventListener("focus", reload);
  }, []);
}

/** @param {{ run: Run }} props */
function Heading({ run }) {
  const facts = [baseName(run.workspace), run.agent, modelLabel(run.model)];
  if (run.cost_usd !== null) facts.push(dollars(run.cost_usd));
  return html`<header>
    <div class="actions">
      <h1>Review ${run.id}</h1>
      <${State} of=${run} />
      <span class="muted small">${facts.join(" · ")}</span>
      <a href=${href("runs", run.id)}>Conversation</a>
    </div>
    <${Clamped}><p class="prompt verbatim" dir="auto">${run.prompt}</p><//>
  </header>`;
}

/** @param {{ run: Run, hasLanded: boolean, decision: DecisionState }} props */
function NoWorktree({ run, hasLanded, decision }) {
  if (isLive(run)) {
    const what = run.best_of
      ? "Its attempts show here once they have all ended."
      : "It has no worktree so far.";
    return html`<${Empty} title="Nothing to review yet"><p>${what}</p><//>`;
  }
  if (run.worktree) {
    return html`<${Empty} title="The worktree of ${run.id} has been removed">
      ${
        !hasLanded &&
        html`<p><${SteadyButton} disabled=${decision.busy} onClick=${() => decision.restore(run)}>Restore ${run.id}<//></p>
          <p>In a terminal: <code>blitz worktrees restore ${run.id}</code></p>`
      }
      <a href=${href()}>To the board</a>
    <//>`;
  }
  return html`<${Empty} title="${run.id} has no worktree">
    <p>There is nothing to merge. Any edits that it made are in its conversation.</p>
  <//>`;
}
