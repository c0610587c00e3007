// What a person can do with a worktree. Each act names the tree whose diff they had before them.

import { useEffect, useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { useAction } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { href } from "../../lib/route.js";
import { baseName, visible } from "../../lib/words.js";
import { Warnings } from "../../parts/basics.js";
import { SteadyButton } from "../../parts/steady.js";

/** @import { Landing, LineComment, MergeWorktreeResponse, RemoveWorktreeResponse, Run, Seen, Worktree } from "../../types.js" */
/**
 * @typedef {object} Result
 * @property {MergeWorktreeResponse} [merged]
 * @property {RemoveWorktreeResponse} [removed]
 * @property {{ run: Run | null, warnings: string[] }} [sent]
 */
/** @typedef {ReturnType<typeof useDecision>} DecisionState */

/**
 * What was last done or refused is forgotten once the view is `about` another attempt.
 * @param {() => void} reload
 * @param {string} about
 */
export function useDecision(reload, about) {
  const { act, busy, error } = useAction(about);
  const [last, setLast] = useState(
    /** @type {Result & { worktree?: Worktree, tree?: string, doing?: string }} */ ({}),
  );
  useEffect(() => setLast((before) => (before.doing ? before : {})), [about]);
  /**
   * @param {Worktree} worktree
   * @param {string} tree The one whose diff is on the screen.
   * @param {string} doing
   * @param {(which: { name: string, directory: string, seen: Seen }) => Promise<Result>} work
   */
  const decide = (worktree, tree, doing, work) =>
    act(async () => {
      setLast({ worktree, doing });
      const which = {
        name: worktree.name,
        directory: worktree.workspace,
        seen: { tree, target: worktree.target },
      };
      const result = await work(which).finally(() => {
        setLast({});
        reload();
      });
      setLast({ worktree, tree, ...result });
    });
  /**
   * @param {Worktree} worktree
   * @param {string} text
   */
  const send = ({ run, workspace }, text) => call("SendMessage", { id: run, text, directory: workspace });
  return {
    ...last,
    busy,
    error,
    /** @type {(worktree: Worktree, tree: string, squash: boolean) => void} */
    merge: (worktree, tree, squash) =>
      decide(worktree, tree, "Merging", async (which) => ({
        merged: await call("MergeWorktree", { ...which, squash }),
      })),
    /** @type {(worktree: Worktree, tree: string, target: string) => void} */
    land: (worktree, tree, target) =>
      decide(worktree, tree, "Queueing", async ({ name, directory }) => {
        const { left } = await call("StartLandings", {
          names: [name],
          seen: { [name]: { tree, target } },
          directory,
          background: true,
        });
        if (left.length) throw new Error(`${left[0].name} is left: ${left[0].reason}`);
        return {};
      }),
    /** @type {(worktree: Worktree, tree: string, force: boolean) => void} */
    remove: (worktree, tree, force) =>
      decide(worktree, tree, "Removing", async (which) => ({
        removed: await call("RemoveWorktree", { ...which, force }),
      })),
    /** @type {(run: Run) => void} */
    restore: ({ id, workspace }) =>
      act(async () => {
        setLast({});
        await call("RestoreWorktree", { name: id, directory: workspace }).finally(reload);
      }),
    /** @type {(worktree: Worktree, tree: string, review: { comments: LineComment[], text: string }, onSent: () => void) => void} */
    review: (worktree, tree, review, onSent) =>
      decide(worktree, tree, "Handing over", async (which) => {
        const sent = await call("ReviewWorktree", { ...which, ...review });
        onSent();
        return { sent };
      }),
    /** @type {(worktree: Worktree, tree: string) => void} */
    resolve: (worktree, tree) =>
      decide(worktree, tree, "Handing over", async (which) => {
        const merged = await call("MergeWorktree", { ...which, resolve: true });
        return merged.resolve_prompt ? { sent: await send(worktree, merged.resolve_prompt) } : { merged };
      }),
    /** @type {(worktree: Worktree, tree: string, target: string) => void} */
    fixCheck: (worktree, tree, target) =>
      decide(worktree, tree, "Handing over", async () => ({
        sent: await send(worktree, `merge ${target} and fix the check`),
      })),
  };
}

/** @param {{ of?: Worktree }} props */
export function WorktreeState({ of }) {
  if (!of) return html`<span class="state">removed</span>`;
  if (of.live) return html`<span class="state running">in use</span>`;
  if (of.ignored_files.length && (of.merged || of.empty))
    return html`<span class="state waiting">${of.merged ? "merged, but for" : "only"} ignored files</span>`;
  if (of.merged) return html`<span class="state done">merged</span>`;
  if (of.empty) return html`<span class="state">empty</span>`;
  return html`<span class="state waiting">unmerged</span>`;
}

/**
 * With no `tree`, its diff is not on the screen yet.
 * @param {{ worktree: Worktree, tree?: string, run: string, landing?: Landing | null, decision: DecisionState }} props
 */
export function Decision({ worktree, tree = "", run, landing, decision }) {
  const [squash, setSquash] = useState(false);
  const [askedAbout, setAskedAbout] = useState("");
  const { name, live } = worktree;
  const isSettled = worktree.merged || worktree.empty;
  const holdsWork = !isSettled || worktree.ignored_files.length > 0;
  const gone = `Its folder was deleted. What was committed is still on \`${worktree.branch}\`.`;
  const landsOn = landing && landing.state !== "stopped" ? landing.target : worktree.target;
  const on = [tree, worktree.target, worktree.merged];
  /** @param {boolean} force */
  function remove(force) {
    setAskedAbout("");
    decision.remove(worktree, tree, force);
  }
  return html`<section class="card decision" aria-label="Worktree">
      <div>
        <div class="actions">
          <h2 title=${worktree.path}>${name}</h2><${WorktreeState} of=${worktree} />
        </div>
        <p class="muted small"><${Advice} worktree=${worktree} run=${run} /></p>
      </div>
      <fieldset class="actions" disabled=${decision.busy || live || !tree}>
        ${
          !worktree.merged &&
          html`<label class="tick">
              <input type="checkbox" checked=${squash} disabled=${isSettled} onChange=${() => setSquash(!squash)} />Squash
            </label>
            <${SteadyButton} on=${on} class="primary" disabled=${isSettled} onClick=${() => decision.merge(worktree, tree, squash)}>Merge<//>`
        }
        ${
          worktree.check &&
          !isSettled &&
          html`<${SteadyButton} on=${on} title="Queue it, to be checked with the others and put on ${landsOn}" onClick=${() => decision.land(worktree, tree, landsOn)}>Land<//>`
        }
        <${SteadyButton} key="remove" on=${on} class="danger" onClick=${() => (holdsWork ? setAskedAbout(tree) : remove(false))}>Remove<//>
      </fieldset>
    </section>
    ${
      tree &&
      askedAbout === tree &&
      html`<div class="note warning" role="alert">
        <p><strong>${name} has work that is not merged.</strong> Remove its folder and branch anyway? It can be restored.</p>
        <fieldset class="actions" disabled=${decision.busy}>
          <button type="button" onClick=${() => setAskedAbout("")}>Keep it</button>
          <${SteadyButton} class="danger" onClick=${() => remove(true)}>Remove anyway<//>
        </fieldset>
      </div>`
    }
    <${Warnings} of=${[worktree.missing && gone, worktree.error].filter(Boolean)} />`;
}

/** @param {{ worktree: Worktree, run: string }} props */
function Advice({ worktree: { live, merged, empty, ignored_files, workspace, target }, run }) {
  if (live)
    return html`<a href=${href("runs", run)}>${run}</a> is still working here. You can merge once it has ended.`;
  if (ignored_files.length && (merged || empty))
    return `No merge takes what the agent wrote and git ignores: ${visible(ignored_files.join(", "))}`;
  if (merged) return "Your branch has all of this work, so the worktree can go.";
  if (empty) return "It has no changes.";
  return `It merges into ${visible(target) || "the current branch"} of ${baseName(workspace)}, all or nothing.`;
}
