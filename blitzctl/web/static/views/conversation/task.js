import { call } from "../../lib/api.js";
import { useAction } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { overview } from "../../lib/overview.js";
import { href } from "../../lib/route.js";
import { useStore } from "../../lib/store.js";
import { isLive } from "../../lib/words.js";
import { Problem, State } from "../../parts/basics.js";
import { SteadyButton } from "../../parts/steady.js";

/** @import { TaskItem } from "./log.js" */

/** @param {{ item: TaskItem }} props */
export function TaskEntry({ item: { started, ended, step } }) {
  const listed = useStore(overview).runs?.find((run) => run.id === started.task);
  const state = listed ?? ended ?? { state: "running", reason: null };
  return html`<${TaskCard} task=${{ ...state, id: started.task, agent: started.agent, prompt: started.title }} step=${step} />`;
}

/**
 * @param {object} props
 * @param {{ id: string, agent: string, prompt: string, state: string, reason: string | null }} props.task
 * @param {string} [props.step] What it did last.
 * @param {unknown} [props.place] It changes when the card moves.
 */
export function TaskCard({ task, step, place }) {
  const { act, busy, error } = useAction();
  const stop = () => act(() => call("StopRun", { id: task.id }));
  return html`<article class="card task-card" aria-label="Task ${task.id}">
    <header class="actions"><h3>${task.agent} · ${task.id}</h3><${State} of=${task} /></header>
    <div class="about">
      <p>${task.prompt}</p>
      ${step && html`<p class="clipped muted small">${step}</p>`}
    </div>
    <div class="actions">
      <a class="button" href=${href("runs", task.id)} aria-label="Show ${task.id}">Show</a>
      ${isLive(task) && html`<${SteadyButton} on=${place} class="danger" aria-label="Stop ${task.id}" disabled=${busy} onClick=${stop}>Stop<//>`}
    </div>
    <${Problem} error=${error} />
  </article>`;
}
