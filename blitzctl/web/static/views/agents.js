// What a workspace has to work with: its agents, and its skills, rules and workers.

import { html } from "../lib/html.js";
import { useWorkspace } from "../lib/overview.js";
import { href } from "../lib/route.js";
import { Store, useStore } from "../lib/store.js";
import { Pending, WorkspacePicker } from "../parts/basics.js";
import { NEW } from "./agents/drafts.js";
import { Editor } from "./agents/editor.js";
import { AgentList } from "./agents/list.js";
import { Rules, Skills, Workers } from "./agents/others.js";

const LISTS = Object.entries({ Agents: AgentList, Skills, Rules, Workers });
const shown = new Store(0);

/** @param {{ id?: string }} props */
export function Agents({ id }) {
  const [directory, current] = [useWorkspace(), useStore(shown)];
  if (!directory) return html`<main class="page"><${Pending} /></main>`;
  if (id)
    return html`<main class="page agents"><${Editor} key=${directory} id=${id} directory=${directory} /></main>`;
  return html`<main class="page agents">
    <h1 class="unseen">${LISTS[current][0]}</h1>
    <header class="actions">
      <div class="tabs" role="group" aria-label="Lists">
        ${LISTS.map(
          ([label], index) =>
            html`<button type="button" class="quiet" aria-pressed=${index === current} onClick=${() => shown.set(index)}>${label}</button>`,
        )}
      </div>
      <${WorkspacePicker} />
      <a class="button primary" href=${href("agents", NEW)} onClick=${() => shown.set(0)}>New agent</a>
    </header>
    <${LISTS[current][1]} directory=${directory} />
  </main>`;
}
