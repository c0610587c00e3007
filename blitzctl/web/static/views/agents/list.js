// The agents of a workspace, by whose they are.

import { call } from "../../lib/api.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { href } from "../../lib/route.js";
import { useStore } from "../../lib/store.js";
import { baseName, count, modelLabel } from "../../lib/words.js";
import { Message, Pending, Warnings } from "../../parts/basics.js";
import { drafts } from "./drafts.js";

/** @import { Agent } from "../../types.js" */

const GROUPS = [
  {
    owner: "project",
    title: "The project's",
    none: "None yet. An agent kept in the project is shared with all who work on it.",
  },
  { owner: "user", title: "Yours", none: "None yet. An agent of your own is there in every workspace." },
  { owner: "plugin", title: "From plugins" },
  { owner: "built-in", title: "Built in" },
];

/** @param {{ directory: string }} props */
export function AgentList({ directory }) {
  const listing = useLoad(() => call("ListAgents", { directory }), [directory]);
  if (!listing.value) return html`<${Pending} of=${listing} />`;
  const { agents, warnings, broken } = listing.value;
  return html`<div class="notes"><${Unsaved} /><${Warnings} of=${warnings.filter((text) => !broken.some(({ error }) => error && text.includes(error)))} />
      ${broken.map(
        ({ name, error }) => html`<div class="note warning">
          <p><${Message} text=${error} /></p>
          <a class="button" href=${href("agents", name, directory)}>Mend ${name}</a>
        </div>`,
      )}
    </div>
    ${GROUPS.map(({ owner, title, none }) => {
      const rows = agents
        .filter((agent) => agent.owner === owner)
        .map((agent) => html`<${Row} agent=${agent} directory=${directory} />`);
      if (!rows.length && !none) return null;
      return html`<section aria-label=${title}>
        <h2>${title}</h2>
        <ul class="card rows">${rows.length ? rows : html`<li class="muted">${none}</li>`}</ul>
      </section>`;
    })}`;
}

function Unsaved() {
  return useStore(drafts).map(
    ({ directory, id }) => html`<div class="note">
      <p>
        Not saved yet, in ${baseName(directory)}:${" "}
        <a href=${href("agents", id, directory)}>${id}</a>
      </p>
    </div>`,
  );
}

/** @param {{ agent: Agent, directory: string }} props */
function Row({ agent: { name, description, model, tools, inherits_tools, warnings }, directory }) {
  const facts = [model && modelLabel(model), inherits_tools ? "inherits tools" : count(tools.length, "tool")];
  return html`<li>
    <a class="name" href=${href("agents", name, directory)}>${name}</a>
    <p class="about">${description}</p>
    <span class="muted small">${facts.filter(Boolean).join(" · ")}</span>
    <${Warnings} of=${warnings} />
  </li>`;
}
