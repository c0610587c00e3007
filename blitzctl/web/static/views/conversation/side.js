// What should stay in sight however far the log is scrolled: requests, the todo list and live tasks.

import { html } from "../../lib/html.js";
import { overview } from "../../lib/overview.js";
import { mediaStore, useStore } from "../../lib/store.js";
import { isLive } from "../../lib/words.js";
import { RequestCards } from "../../parts/request.js";
import { Fold } from "./fold.js";
import { TaskCard } from "./task.js";

/** @import { TodoItem } from "../../types.js" */
/** @import { Log } from "./log.js" */

/** @type {Record<string, string | undefined>} */
const MARKS = { done: "✓", in_progress: "▸" };

// The width from which conversation.css puts this beside the log, and not below it.
const wideScreen = mediaStore("(width >= 900px)");

/** @param {{ log: Log }} props */
export function Side({ log }) {
  const all = useStore(overview);
  const isWide = useStore(wideScreen);
  const requests = all.requests.filter(({ id }) => log.requests.has(id));
  const tasks = (all.runs ?? []).filter((run) => log.tasks.has(run.id) && isLive(run)).reverse();
  if (!requests.length && !tasks.length && !log.todo.length) return null;
  return html`<aside aria-label="Requests, todo list and tasks">
    ${
      requests.length > 0 &&
      html`<section aria-label="Waiting for you">
        <h2 class="wide-only">Waiting for you</h2>
        <${RequestCards} of=${requests} />
      </section>`
    }
    ${log.todo.length > 0 && html`<${Todo} key="todo" steps=${log.todo} isOpen=${isWide} />`}
    ${
      tasks.length > 0 &&
      html`<${Fold} key="tasks" kind="panel" label=${html`<h2>Live tasks</h2><span class="muted small">${tasks.length}</span>`} isOpen=${isWide}>
        ${tasks.map((task) => html`<${TaskCard} key=${task.id} task=${task} place=${[requests.length, ...tasks.map(({ id }) => id)]} />`)}
      <//>`
    }
  </aside>`;
}

/** @param {{ steps: TodoItem[], isOpen: boolean }} props */
function Todo({ steps, isOpen }) {
  const done = steps.filter((step) => step.status === "done").length;
  const label = html`<h2>Todo</h2><span class="muted small">${done} of ${steps.length} done</span>`;
  return html`<${Fold} kind="panel" label=${label} isOpen=${isOpen}>
    <ul class="todo" aria-label="Todo">
      ${steps.map(
        ({ text, status }) =>
          html`<li class=${status}>
            <span class="mark" role="img" aria-label=${status.replace("_", " ")}>${MARKS[status] ?? "○"}</span>${text}
          </li>`,
      )}
    </ul>
  <//>`;
}
