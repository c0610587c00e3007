// The form that starts a run, as `blitz --bg` does.

import { useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { submitted, warnBeforeLeaving, withValue } from "../lib/forms.js";
import { useAction, useLoad, useModels } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { useWorkspace } from "../lib/overview.js";
import { href } from "../lib/route.js";
import { keptStore, useStore } from "../lib/store.js";
import { MODES } from "../lib/words.js";
import { Field, Problem, Suggesting, Warnings, WorkspacePicker } from "../parts/basics.js";

/** @import { StartRunResponse } from "../types.js" */

const FOLDED_FIELDS = [
  "check",
  "max_cost_usd",
  "timeout",
  "max_turns",
  "mode",
  "best_of",
  "folder",
  "include_changes",
];
/** Which field one of the daemon's refusals is about. The first that fits holds. */
const FIELDS_AT_FAULT = Object.entries({
  timeout: /duration|timeout/,
  max_cost_usd: /cost|price/,
  max_turns: /turns/,
  best_of: /best.of/,
  check: /\bcheck\b/,
  model: /\bmodel\b|provider|API_KEY/,
  folder: /directory|folder/,
});

/** Every field outlives the view, or a prompt would come back without the limits that were typed for it. */
const draft = keptStore("start", /** @type {Record<string, string | undefined>} */ ({}));
warnBeforeLeaving(() => draft.value.prompt?.trim());

/** @type {(name: string, value: string) => void} */
const set = (name, value) => draft.set({ ...draft.value, [name]: value });

/** @param {string} name */
const bound = (name) => ({
  name,
  value: draft.value[name] ?? "",
  onInput: withValue((value) => set(name, value)),
});

/** @param {string} name */
const ticked = (name) => ({
  type: "checkbox",
  name,
  checked: Boolean(draft.value[name]),
  onChange: () => set(name, draft.value[name] ? "" : "on"),
});

export function StartForm() {
  const typed = useStore(draft);
  const [startsUnfolded] = useState(FOLDED_FIELDS.some((name) => typed[name]));
  const listed = useWorkspace();
  const directory = typed.folder?.trim() || listed;
  const agents = useLoad(() => call("ListAgents", { directory }), [directory]);
  const models = useModels(directory);
  const descriptions = new Map(agents.value?.agents.map(({ name, description }) => [name, description]));
  // The chosen one stays on offer while the list loads, or the run would go to the default agent.
  if (typed.agent && !descriptions.has(typed.agent)) descriptions.set(typed.agent, "");
  const { act, busy, error } = useAction(typed);
  const [atFault] =
    FIELDS_AT_FAULT.find(([name, words]) => typed[name] && words.test(error?.message ?? "")) ?? [];
  /** @param {string} name */
  const errorOf = (name) => (name === atFault ? error?.message : undefined);
  const [started, setStarted] = useState(/** @type {StartRunResponse | null} */ (null));

  /** @param {SubmitEvent} event */
  function start(event) {
    const given = submitted(event);
    act(async () => {
      setStarted(null);
      setStarted(await call("StartRun", { ...request(given), directory }));
      if (draft.value.prompt === typed.prompt) set("prompt", "");
    });
  }

  return html`<form class="card start" aria-label="Start a run" onSubmit=${start}>
    <textarea
      ...${bound("prompt")}
      rows="2"
      required
      aria-label="Prompt"
      placeholder="What should be done? Ctrl+Enter starts it."
      onInputCapture=${() => setStarted(null)}
      onKeyDown=${submitOnCtrlEnter}
    />
    <div class="actions">
      <${WorkspacePicker} instead=${typed.folder?.trim()} onPick=${() => set("folder", "")} />
      <select ...${bound("agent")} aria-label="Agent">
        <option value="">Default agent</option>
        ${[...descriptions].map(([name, description]) => html`<option key=${name} title=${description}>${name}</option>`)}
      </select>
      <${Suggesting}
        ...${bound("model")}
        aria-label="Model"
        placeholder=${models.find((model) => model.default)?.name ?? "Default model"}
        options=${models.map((model) => model.name)}
      />
      <label class="tick"><input ...${ticked("worktree")} checked=${Boolean(typed.worktree || typed.include_changes)} disabled=${Boolean(typed.include_changes)} />Worktree</label>
      <button class="primary" disabled=${busy}>Start</button>
    </div>
    ${errorOf("model") && html`<${Problem} error=${error} />`}
    <details open=${startsUnfolded} onInvalidCapture=${unfold}>
      <summary>Check, limits and more</summary>
      <div class="fields">
        <${Field} label="Check" error=${errorOf("check")} hint="The run is done only once this passes." wide>
          <input ...${bound("check")} class="mono" placeholder="pytest -q" spellcheck=${false} />
        <//>
        <${Field} label="Cost cap in dollars" error=${errorOf("max_cost_usd")}><input ...${bound("max_cost_usd")} type="number" min="0" step="any" /><//>
        <${Field} label="Timeout" error=${errorOf("timeout")}><input ...${bound("timeout")} placeholder="30m" /><//>
        <${Field} label="Max turns" error=${errorOf("max_turns")}><input ...${bound("max_turns")} type="number" min="1" /><//>
        <${Field} label="Mode">
          <select ...${bound("mode")}><option value="">Default for --bg</option>${MODES.map((mode) => html`<option>${mode}</option>`)}</select>
        <//>
        <${Field} label="Best of" error=${errorOf("best_of")}><input ...${bound("best_of")} type="number" min="2" max="10" /><//>
        <${Field} label="Another folder" error=${errorOf("folder")} wide><input ...${bound("folder")} class="mono" placeholder=${listed} /><//>
        <label class="tick field wide"><input ...${ticked("include_changes")} />Include my uncommitted changes</label>
      </div>
    </details>
    <${Problem} error=${atFault ? undefined : (error ?? (directory === listed ? agents.error : undefined))} />
    <${Warnings} of=${started?.warnings} />
    ${
      started?.run &&
      html`<p class="muted small" role="status">
        Started <a href=${href("runs", started.run.id)}>${started.run.id}</a> in ${started.run.permission_mode} mode.
      </p>`
    }
  </form>`;
}

/**
 * @param {Record<string, string | undefined>} given
 * @returns {import("../lib/api.js").Asked<"StartRun">}
 */
function request(given) {
  /** @param {string | undefined} text */
  const number = (text) => (text ? Number(text) : undefined);
  return {
    prompt: given.prompt,
    background: true,
    choices: { agent: given.agent, model: given.model, permission_mode: given.mode },
    limits: {
      max_cost_usd: number(given.max_cost_usd),
      max_turns: number(given.max_turns),
      // The bridge reads it as the command line does.
      timeout_seconds: /** @type {never} */ (given.timeout),
    },
    worktree:
      given.worktree || given.include_changes
        ? { include_changes: Boolean(given.include_changes) }
        : undefined,
    check: given.check ? { command: given.check } : undefined,
    best_of: number(given.best_of),
  };
}

/**
 * A browser says nothing of a wrong value in a field that is folded away.
 * @param {{ currentTarget: HTMLDetailsElement }} event
 */
function unfold(event) {
  event.currentTarget.open = true;
}

/** @param {KeyboardEvent & { currentTarget: HTMLTextAreaElement }} event */
function submitOnCtrlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.form?.requestSubmit();
}
