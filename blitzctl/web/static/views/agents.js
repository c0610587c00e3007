// What a workspace has to work with: its agents, and its skills, rules and workers.

import { useEffect } from "preact/hooks";
import { html } from "../lib/html.js";
import { pickedWorkspace, useWorkspace } from "../lib/overview.js";
import { href } from "../lib/route.js";
import { Store, useStore } from "../lib/store.js";
import { Pending, WorkspacePicker } from "../parts/basics.js";
import { NEW } from "./agents/drafts.js";
import { Editor } from "./agents/editor.js";
import { AgentList } from "./agents/list.js";
import { Rules, Skills, Workers } from "./agents/listings.js";

const LISTS = { Agents: AgentList, Skills, Rules, Workers };
const TABS = /** @type {(keyof typeof LISTS)[]} */ (Object.keys(LISTS));

const tab = new Store(TABS[0]);

/**
 * An agent's address also names its workspace, since others may have an agent of that name.
 * @param {{ id?: string, more?: string }} props
 */
export function Agents({ id, more: named }) {
  const picked = useWorkspace();
  const directory = named || picked;
  useEffect(() => void (named && pickedWorkspace.set(named)), [named]);
  const current = useStore(tab);
  if (!directory) return html`<main class="page"><${Pending} /></main>`;
  if (id)
    return html`<main class="page agents"><${Editor} key=${directory} id=${id} directory=${directory} /></main>`;
  return html`<main class="page agents">
    <h1 class="visually-hidden">${current}</h1>
    <header class="actions">
      <div class="tabs" role="group" aria-label="Lists">
        ${TABS.map(
          (label) =>
            html`<button type="button" class="quiet" aria-pressed=${label === current} onClick=${() => tab.set(label)}>${label}</button>`,
        )}
      </div>
      <${WorkspacePicker} />
      <a class="button primary" href=${href("agents", NEW, directory)} onClick=${() => tab.set("Agents")}>New agent</a>
    </header>
    <${LISTS[current]} directory=${directory} />
  </main>`;
}
