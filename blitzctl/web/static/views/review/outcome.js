// How the last merge or removal went, and what to do next.

import { html } from "../../lib/html.js";
import { href } from "../../lib/route.js";
import { visible } from "../../lib/words.js";
import { Warnings } from "../../parts/basics.js";
import { SteadyButton } from "../../parts/steady.js";

/** @import { MergeWorktreeResponse, Run, Worktree } from "../../types.js" */
/** @import { DecisionState } from "./decision.js" */

/**
 * It is shown only while it is true of the worktree that it stands `beside`.
 * @param {{ of: DecisionState, beside?: Worktree, latest: Run }} props
 */
export function Outcome({ of, beside, latest }) {
  const { worktree, merged, removed, sent } = of;
  if (!worktree) return null;
  if (of.doing) return html`<div class="note" role="status"><p>${of.doing} ${worktree.name}…</p></div>`;
  if (removed && !beside) {
    const ref = removed.worktree?.build_output_ref;
    const kept = html` To have its work as a plain branch: <code>git branch ${worktree.name} ${removed.saved_ref}</code>`;
    const built = ref && html` Its ignored build output stays for 30 days at <code>${ref}</code>.`;
    return html`<div class="note success" role="status"><p>Removed ${worktree.name}.${built}${removed.saved_ref && kept}</p></div>`;
  }
  if (beside?.path !== worktree.path) return null;
  if (sent?.run && beside.live && latest.id === sent.run.id) {
    return html`<div class="note" role="status">
        <p>The agent has it, in <a href=${href("runs", sent.run.id)}>${sent.run.id}</a>. Once that ends, read the diff again and merge.</p>
      </div>
      <${Warnings} of=${sent.warnings} />`;
  }
  if (!merged || beside.live || (beside.tree !== of.tree && !beside.merged)) return null;
  return html`<${Merged} of=${merged} worktree=${beside} decision=${of} /><${Warnings} of=${merged.warnings} />`;
}

/** @param {{ of: MergeWorktreeResponse, worktree: Worktree, decision: DecisionState }} props */
function Merged({ of, worktree, decision }) {
  const { target, commit, check } = of;
  const { name } = worktree;
  if (of.conflicts.length) {
    const files = html`<code>${visible(of.conflicts.join(", "))}</code>`;
    const said = of.marked
      ? html`Conflicts remain in ${files}. Remove the markers or <code>git add</code> your choice in <code>${worktree.path}</code>.`
      : html`${name} conflicts with ${target} in ${files}. Nothing changed.`;
    return html`<div class="note error" role="alert">
      <p>${said}</p>
      <${SteadyButton} onClick=${() => decision.resolve(worktree, worktree.tree)}>Have the agent resolve it<//>
    </div>`;
  }
  if (check && !of.check_passed) {
    return html`<div class="note error" role="alert">
        <p><code>${check}</code> fails once ${name} is merged with ${target}. Nothing changed.
          ${" "}To merge it anyway: <code>blitz worktrees merge ${name} --force</code></p>
        <${SteadyButton} onClick=${() => decision.fixCheck(worktree, worktree.tree, target)}>Have the agent fix it<//>
      </div>
      ${of.check_output && html`<pre class="output" tabindex="0">${of.check_output}</pre>`}`;
  }
  const idle = of.worktree?.empty ? `${name} has no changes.` : `${name} was already merged into ${target}.`;
  return html`<div class="note success" role="status">
    <p>
      ${commit ? html`Merged ${name} into ${target} at <code>${commit.slice(0, 7)}</code>.` : idle}
      ${check && html` <code>${check}</code> passed on the merged tree.`}
    </p>
  </div>`;
}
