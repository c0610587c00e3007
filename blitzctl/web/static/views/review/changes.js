// A worktree's diff, beside a list of its files.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { collect } from "../../lib/api.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { keptStore, useStore } from "../../lib/store.js";
import { count, visible } from "../../lib/words.js";
import { Empty, Pending, Warnings } from "../../parts/basics.js";
import { parseDiff } from "../../parts/diff/parse.js";
import { Counts, DiffFiles } from "../../parts/diff.js";
import { Revision, useMargin } from "./comments.js";

/** @import { DecisionState } from "./decision.js" */
/** @import { DiffFile } from "../../parts/diff/parse.js" */
/** @import { Worktree } from "../../types.js" */

const TEST_FILE =
  /(^|\/)(tests?|specs?|__tests__)\/|(^|\/)(test_|conftest\.)|[._-](test|spec)s?\.|[a-z]Tests?\./;
const MAX_NAMED = 5;

/** The paths of the worktrees whose diff is shown only from the last review on. */
export const sinceReview = keptStore("since review", /** @type {Record<string, boolean | undefined>} */ ({}));

/** @typedef {ReturnType<typeof useDiff>} LoadedDiff */

/**
 * The diff that is on the screen, with the tree that it is of. Every action names that tree.
 * @param {Worktree} [worktree]
 */
export function useDiff(worktree) {
  const isPartial = Boolean(useStore(sinceReview)[worktree?.path ?? ""] && worktree?.reviewed);
  async function load() {
    if (!worktree) return undefined;
    const parts = await collect("DiffWorktree", {
      name: worktree.name,
      directory: worktree.workspace,
      since_review: isPartial,
    });
    return { text: parts.map(({ text }) => text).join(""), tree: parts[0].tree };
  }
  return { ...useLoad(load, [worktree?.path, isPartial], worktree), isPartial };
}

/** @param {{ worktree: Worktree, diff: LoadedDiff, decision: DecisionState }} props */
export function Changes({ worktree, diff, decision }) {
  const files = useMemo(() => parseDiff(diff.value?.text ?? ""), [diff.value?.text]);
  const margin = useMargin(worktree.path);
  const tree = diff.value?.tree;
  /** @type {(label: string, isPartial: boolean) => unknown} */
  const tab = (label, isPartial) =>
    html`<button type="button" class="quiet" aria-pressed=${diff.isPartial === isPartial} onClick=${() => sinceReview.set({ ...sinceReview.value, [worktree.path]: isPartial })}>${label}</button>`;
  /** @type {Parameters<typeof Revision>[0]["send"]} */
  const send = (review, onSent) =>
    decision.review(worktree, tree ?? "", review, () => {
      onSent();
      sinceReview.set({ ...sinceReview.value, [worktree.path]: true });
    });
  return html`${worktree.reviewed && html`<div class="tabs" role="group" aria-label="Which changes">${tab("All changes", false)}${tab("Since your review", true)}</div>`}
    ${!tree && html`<${Pending} of=${diff} />`}
    ${tree && !files.length && html`<${NoChanges} isLive=${worktree.live} isPartial=${diff.isPartial} />`}
    ${files.length > 0 && html`<${Warnings} of=${worktree.check ? testFileWarnings(files) : []} /><${Files} files=${files} margin=${margin} />`}
    ${
      tree &&
      !worktree.merged &&
      html`<${Revision} key="revision" worktree=${worktree.path} files=${files} disabled=${decision.busy || worktree.live} send=${send} />`
    }`;
}

/** @param {{ isLive: boolean, isPartial: boolean }} props */
function NoChanges({ isLive, isPartial }) {
  const title = `No changes${isLive ? " yet" : ""}${isPartial ? " since your review" : ""}`;
  return html`<${Empty} title=${title}>${!isPartial && html`<p>There is nothing to merge.</p>`}<//>`;
}

/**
 * A check proves little if the agent rewrote what it runs.
 * @param {DiffFile[]} files
 */
function testFileWarnings(files) {
  const tests = files.filter(({ from, path }) => TEST_FILE.test(from) || TEST_FILE.test(path));
  if (!tests.length) return [];
  const names = tests.slice(0, MAX_NAMED).map(({ path }) => `\`${visible(path)}\``);
  const list = [...names, ...(tests.length > MAX_NAMED ? ["…"] : [])].join(", ");
  return [
    `It changed ${count(tests.length, "test file")}: ${list}. See that the check still means something.`,
  ];
}

/** @param {{ files: DiffFile[], margin: import("../../parts/diff.js").Margin }} props */
function Files({ files, margin }) {
  const [wanted, setWanted] = useState({ index: -1, reach: 0 });
  const section = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    const file = section.current?.querySelectorAll("details")[wanted.index];
    if (!file) return;
    file.open = true;
    file.querySelector("summary")?.focus();
    // Its lines are drawn only once it is open, and until then there may be no room to scroll.
    requestAnimationFrame(() => requestAnimationFrame(() => file.scrollIntoView()));
  }, [wanted]);
  /** @param {number} index */
  const jump = (index) => setWanted((before) => ({ index, reach: Math.max(before.reach, index + 1) }));
  /** @param {"added" | "removed"} kind */
  const sum = (kind) => files.reduce((total, file) => total + file[kind], 0);
  /** @type {(file: DiffFile, index: number) => unknown} */
  const button = (file, index) =>
    html`<button type="button" class="quiet" title=${file.path} onClick=${() => jump(index)}>
      <span>${visible(file.path)}</span><${Counts} of=${file} />
    </button>`;
  const list = useMemo(() => files.map(button), [files]);
  return html`<section class="changes" aria-label="Changes" ref=${section}>
    <nav aria-label="Files"><h2>${count(files.length, "file")}<${Counts} of=${{ added: sum("added"), removed: sum("removed") }} /></h2>${list}</nav>
    <${DiffFiles} files=${files} atLeast=${wanted.reach} margin=${margin} />
  </section>`;
}
