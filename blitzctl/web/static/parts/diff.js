// A unified diff, by file. A long one is drawn in parts, each when it is asked for.

import { useMemo, useState } from "preact/hooks";
import { html } from "../lib/html.js";
import { visible } from "../lib/words.js";
import { parseDiff } from "./diff/parse.js";

/** @import { DiffFile, Line } from "./diff/parse.js" */
/**
 * @typedef {object} Margin What makes a diff's lines open to comment.
 * @property {(path: string, line: Line) => void} open
 * @property {(path: string, line: Line) => import("../lib/html.js").Children} below
 */

const LINES_AT_ONCE = 1000;
const FILES_AT_ONCE = 200;
const OPEN_LINES = 2000;
const SIGNS = { added: "+", removed: "-", same: " ", hunk: "", note: "" };

/** @param {{ text: string }} props A unified diff of any number of files. */
export function Diff({ text }) {
  return useMemo(() => html`<${DiffFiles} files=${parseDiff(text)} />`, [text]);
}

/**
 * `atLeast` files are drawn, however many there are.
 * @param {{ files: DiffFile[], atLeast?: number, margin?: Margin }} props
 */
export function DiffFiles({ files, atLeast = 0, margin }) {
  const [asked, setAsked] = useState(FILES_AT_ONCE);
  const shown = files.slice(0, Math.max(asked, atLeast));
  let room = OPEN_LINES;
  return html`<div class="diff">
    ${shown.map((file) => {
      const size = Math.min(file.lines.length, LINES_AT_ONCE);
      const fits = size <= room;
      if (fits) room -= size;
      return html`<${File} key=${file.path} file=${file} startsOpen=${fits} margin=${margin} />`;
    })}
    <${More} left=${files.length - shown.length} of="files" show=${() => setAsked(shown.length + FILES_AT_ONCE)} />
  </div>`;
}

/** @param {{ of: { added: number, removed: number } }} props */
export function Counts({ of: { added, removed } }) {
  return html`<span class="diff-counts">
    ${added > 0 && html`<span class="added">+${added}</span>`}${" "}
    ${removed > 0 && html`<span class="removed">-${removed}</span>`}
  </span>`;
}

/** @param {{ file: DiffFile, startsOpen: boolean, margin?: Margin }} props */
function File({ file, startsOpen, margin }) {
  const [isOpen, setOpen] = useState(startsOpen);
  const { from, path } = file;
  if (!path) return html`<div class="diff-file"><${Lines} lines=${file.lines} /></div>`;
  return html`<details
    class="diff-file"
    open=${isOpen}
    onToggle=${(/** @type {{ currentTarget: HTMLDetailsElement }} */ event) => setOpen(event.currentTarget.open)}
  >
    <summary>
      <code>${visible(from === path ? path : `${from} → ${path}`)}</code>
      ${file.facts.map((fact) => html`<span class="fact">${fact}</span>`)}
      <${Counts} of=${file} />
    </summary>
    ${isOpen && html`<${Lines} lines=${file.lines} path=${path} margin=${margin} />`}
  </details>`;
}

/** @param {{ lines: Line[], path?: string, margin?: Margin }} props */
function Lines({ lines, path = "", margin }) {
  const [asked, setAsked] = useState(LINES_AT_ONCE);
  const rows = useMemo(
    () =>
      lines.slice(0, asked).map((line) => {
        const comment = margin && (line.old || line.new) ? () => margin.open(path, line) : undefined;
        return [row(line, comment), comment && margin?.below(path, line)];
      }),
    [lines, asked, margin],
  );
  const isNumbered = lines.some((line) => line.old || line.new);
  return html`<div class="diff-lines ${isNumbered ? "numbered" : ""}">${rows}</div>
    <${More} left=${lines.length - asked} of="lines" show=${() => setAsked(asked + LINES_AT_ONCE)} />`;
}

/**
 * The whole line takes a click or a tap, unless that selects text.
 * @param {Line} line
 * @param {() => void} [comment]
 */
function row({ kind, text, old, new: now }, comment) {
  const label = `Comment on ${now ? `line ${now}` : `removed line ${old}`}`;
  const onClick = comment && (() => getSelection()?.isCollapsed !== false && comment());
  return html`<div class="diff-${kind} ${comment ? "open-to-comment" : ""}" data-old=${old} data-new=${now} onClick=${onClick}>
    <span>${comment ? html`<button type="button" aria-label=${label}>${SIGNS[kind]}</button>` : SIGNS[kind]}</span><span>${visible(text)}</span>
  </div>`;
}

/** @param {{ left: number, of: string, show: () => void }} props */
function More({ left, of, show }) {
  if (left <= 0) return null;
  return html`<button type="button" class="diff-more" onClick=${show}>Show more ${of} (${left.toLocaleString("en")} left)</button>`;
}
