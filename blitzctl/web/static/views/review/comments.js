// Comments on the lines of a diff, which go to the agent together.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { withValue } from "../../lib/forms.js";
import { html } from "../../lib/html.js";
import { keptStore, useStore } from "../../lib/store.js";
import { count, visible } from "../../lib/words.js";
import { SteadyButton } from "../../parts/steady.js";

/** @import { DiffFile, Line } from "../../parts/diff/parse.js" */
/** @import { LineComment } from "../../types.js" */
/** @typedef {{ comments: Record<string, LineComment>, text: string }} Draft `comments` are by `keyOf`. */

/** By the worktree's path. */
const drafts = keptStore("reviews", /** @type {Record<string, Draft | undefined>} */ ({}));
/** The comment that a person has just asked to write. */
let wanted = "";

/** @param {string} worktree */
const draftOf = (worktree) => drafts.value[worktree] ?? { comments: {}, text: "" };

/** @type {(worktree: string, change: Partial<Draft>) => void} */
const revise = (worktree, change) =>
  drafts.set({ ...drafts.value, [worktree]: { ...draftOf(worktree), ...change } });

/** @type {(path: string, line: Line) => LineComment} */
const placeOf = (path, line) => ({
  path,
  line: line.new ?? line.old ?? 0,
  removed: !line.new,
  code: line.text,
  text: "",
});

/**
 * With the line's text, so that a comment never shows under another line that has taken its number.
 * @param {LineComment} comment
 */
const keyOf = ({ path, line, removed, code }) => JSON.stringify([path, line, removed, code]);

/**
 * @param {string} worktree
 * @returns {import("../../parts/diff.js").Margin}
 */
export function useMargin(worktree) {
  useStore(drafts);
  const { comments } = draftOf(worktree);
  return useMemo(
    () => ({
      open(path, line) {
        const place = placeOf(path, line);
        wanted = keyOf(place);
        revise(worktree, { comments: { [wanted]: place, ...draftOf(worktree).comments } });
      },
      below(path, line) {
        const name = keyOf(placeOf(path, line));
        return name in comments && html`<${Comment} worktree=${worktree} name=${name} />`;
      },
    }),
    [worktree, Object.keys(comments).join()],
  );
}

/** @param {{ worktree: string, name: string, isAdrift?: boolean }} props */
function Comment({ worktree, name, isAdrift }) {
  useStore(drafts);
  const { [name]: comment, ...others } = draftOf(worktree).comments;
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    if (wanted !== name) return;
    wanted = "";
    box.current?.focus();
  });
  if (!comment) return null;
  const place = `${visible(comment.path)}:${comment.line}`;
  return html`<aside class="comment">
    ${isAdrift && html`<p class="muted small clipped">${place}, not in this diff: <code>${visible(comment.code)}</code></p>`}
    <textarea
      ref=${box}
      rows="2"
      aria-label="Your comment on ${place}"
      placeholder="What should change here?"
      value=${comment.text}
      onInput=${withValue((text) => revise(worktree, { comments: { ...draftOf(worktree).comments, [name]: { ...comment, text } } }))}
    />
    <button type="button" class="quiet" aria-label="Delete the comment on ${place}" onClick=${() => revise(worktree, { comments: others })}>✕</button>
  </aside>`;
}

/**
 * `send` calls `onSent` once the agent has the review.
 * @param {object} props
 * @param {string} props.worktree
 * @param {DiffFile[]} props.files
 * @param {boolean} props.disabled
 * @param {(review: { comments: LineComment[], text: string }, onSent: () => void) => void} props.send
 */
export function Revision({ worktree, files, disabled, send }) {
  useStore(drafts);
  const draft = draftOf(worktree);
  const names = Object.keys(draft.comments);
  const comments = Object.values(draft.comments).filter(({ text }) => text.trim());
  const adrift = useMemo(() => {
    const paths = new Set(Object.values(draft.comments).map(({ path }) => path));
    const lines = files
      .filter(({ path }) => paths.has(path))
      .flatMap(({ path, lines }) => lines.map((line) => placeOf(path, line)));
    const shown = new Set(lines.map(keyOf));
    return names.filter((name) => !shown.has(name));
  }, [files, names.join()]);
  function dropSent() {
    const now = draftOf(worktree);
    const later = Object.entries(now.comments).filter(([name, each]) => each !== draft.comments[name]);
    revise(worktree, { comments: Object.fromEntries(later), text: now.text === draft.text ? "" : now.text });
  }
  return html`<section class="card revision" aria-label="Revision">
    ${adrift.map((name) => html`<${Comment} key=${name} worktree=${worktree} name=${name} isAdrift />`)}
    <textarea
      rows="1"
      aria-label="About the whole change"
      placeholder="Pick a line to comment on it, or write about the whole change"
      value=${draft.text}
      onInput=${withValue((text) => revise(worktree, { text }))}
    />
    <${SteadyButton} class="primary" disabled=${disabled || !(comments.length || draft.text.trim())} onClick=${() => send({ comments, text: draft.text }, dropSent)}>
      Send ${comments.length ? count(comments.length, "comment") : "it"} to the agent
    <//>
  </section>`;
}
