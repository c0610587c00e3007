// Who works on the session's next run, on what model, and how much it has used.

import { useEffect, useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { submitted, withValue } from "../../lib/forms.js";
import { useAction, useLoad, useModels } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { dollars, isLive, modelLabel } from "../../lib/words.js";
import { Problem, Suggesting, Warnings } from "../../parts/basics.js";
import { Settings } from "./settings.js";

/** @import { Agent, Choices, Outlook, Run } from "../../types.js" */
/** @import { Log } from "./log.js" */
/** @typedef {(choices: Partial<Choices>, onChosen?: () => void) => void} Choose */

/** @param {{ log: Log, run?: Run | null }} props */
export function StatusBar({ log, run }) {
  const { session: id, workspace: directory } = log;
  const loadedOutlook = useLoad(() => call("GetOutlook", { id, directory }), [id], log.version);
  const loadedAgents = useLoad(() => call("ListAgents", { directory }), [directory]);
  const models = useModels(directory).map(({ name }) => name);
  const outlook = loadedOutlook.value?.outlook;
  const agents = loadedAgents.value?.agents ?? [];
  const { act, error } = useAction(log.run);
  const [confirmation, setConfirmation] = useState("");
  useEffect(() => setConfirmation(""), [log.run]);
  const [showsSettings, setShowsSettings] = useState(false);

  /** @param {() => Promise<string>} work It returns a sentence that confirms the change. */
  const change = (work) =>
    act(async () => {
      setConfirmation("");
      setConfirmation(await work());
      loadedOutlook.reload();
      loadedAgents.reload();
    });
  /** @type {Choose} */
  const choose = (choices, onChosen) =>
    change(async () => {
      const now = (await call("ConfigureSession", { id, directory, choices })).outlook;
      onChosen?.();
      return now ? describeChange(choices, now, agents, Boolean(run && isLive(run))) : "";
    });
  /** @type {(name: string, model?: string) => void} */
  const pin = (name, model) =>
    change(async () => {
      const pinned = await call("PinAgent", { name, model, directory });
      const how = pinned.model ? `is pinned to ${modelLabel(pinned.model)}` : "has no pin";
      return [`${name} ${how} in this workspace.`, ...pinned.warnings].join(" ");
    });

  // With no outlook, as when the model has no key, both can still be changed.
  const { agent = "", model = "" } = outlook ?? run ?? {};
  const names = [...new Set([...agents.map(({ name }) => name), agent])];
  return html`<section class="status" aria-label="Status">
      <select
        aria-label="Agent"
        title="The agent"
        value=${agent}
        onChange=${withValue((value) => choose({ agent: value }))}
      >
        ${names.map((name) => html`<option key=${name}>${name}</option>`)}
      </select>
      <${ModelBox} model=${model} models=${models} choose=${choose} />
      <button type="button" class="quiet" aria-expanded=${showsSettings} onClick=${() => setShowsSettings(!showsSettings)}>
        Run settings${outlook && html`<span class="mode ${outlook.permission_mode}">${outlook.permission_mode}</span>`}
      </button>
      <span class="usage figure">
        ${outlook && html`<${Context} used=${log.contextTokens || outlook.context_tokens} budget=${outlook.context_budget} />`}
        <span title="The whole session, with its tasks">${log.cost === null ? "cost unknown" : dollars(log.cost)}</span>
      </span>
    </section>
    ${
      showsSettings &&
      html`<${Settings} outlook=${outlook} agents=${agents} models=${models} choose=${choose} pin=${pin} />
        <${Warnings} of=${outlook?.warnings} />`
    }
    <${Problem} error=${error ?? loadedOutlook.error} />
    <p class="confirmation muted small" role="status">${confirmation}</p>`;
}

/** @param {{ model: string, models: string[], choose: Choose }} props */
function ModelBox({ model, models, choose }) {
  // It is empty until typed in, since a browser suggests only what matches the text.
  const [typed, setTyped] = useState("");
  /** @param {SubmitEvent} event */
  const onSubmit = (event) =>
    choose({ model: submitted(event).model, model_for_all: true }, () => setTyped(""));
  return html`<form class="model" onSubmit=${onSubmit}>
    <${Suggesting}
      name="model"
      aria-label="Model"
      title="${model}. Type or pick another."
      placeholder=${modelLabel(model)}
      required
      options=${models}
      value=${typed}
      onInput=${withValue(setTyped)}
    />
    ${typed && html`<button>Use</button>`}
  </form>`;
}

/** @param {{ used: number, budget: number }} props */
function Context({ used, budget }) {
  return html`<label class="tick" title="${used.toLocaleString("en")} of ${budget.toLocaleString("en")} tokens">
    <meter value=${used} max=${budget} high=${budget * 0.8} />${Math.round((used / (budget || 1)) * 100)}% of context
  </label>`;
}

/**
 * @param {Partial<Choices>} choices
 * @param {Outlook} now
 * @param {Agent[]} agents
 * @param {boolean} isBusy
 */
function describeChange({ agent, model, permission_mode, agency, effort }, now, agents, isBusy) {
  const pinned = agents.filter((each) => each.pinned).map(({ name }) => name);
  if (model && pinned.includes(now.agent)) {
    return `${now.agent} stays pinned to ${modelLabel(now.model)}. To free it, unpin it in the run settings.`;
  }
  const sentences = [
    permission_mode && `The mode is now ${now.permission_mode}.`,
    agent && `The agent is ${now.agent}, on ${modelLabel(now.model)}.`,
    model && `The model is ${modelLabel(now.model)}.`,
    agency && `The agency is ${now.agency}.`,
    effort && `The effort is ${now.effort}.`,
    isBusy && (agent || model || agency || effort) && "That holds from the next run.",
    model && pinned.length && `Still pinned: ${pinned.join(", ")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}
