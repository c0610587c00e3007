// The fields of an agent's form.

import { call } from "../../lib/api.js";
import { withValue } from "../../lib/forms.js";
import { useLoad, useModels } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { Field, Suggesting } from "../../parts/basics.js";
import { ADVANCED } from "./file.js";

/** @import { AgentKey } from "../../types.js" */
/** @import { Values } from "./drafts.js" */
/** @typedef {{ directory: string, values: Values, set: (key: string, value: string) => void, isFixed: boolean }} FormProps */

// Commas and spaces separate the entries, except in a pattern such as `Bash(git diff, git log)`.
const ENTRY = /[^\s,(]+(\s*\([^)]*\)+)?/g;

/** @param {FormProps & { isNew: boolean, others: AgentKey[], fault?: { key: string, text: string } }} props */
export function Fields({ isNew, others, fault, ...form }) {
  const { directory, values, set, isFixed } = form;
  const models = useModels(directory);
  /** @param {string} key */
  const bound = (key) => ({
    value: values[key] ?? "",
    readOnly: isFixed,
    onInput: withValue((value) => set(key, value)),
  });
  /** @param {(typeof ADVANCED)[number]} field */
  function control({ key, choices }) {
    if (key.endsWith("model"))
      return html`<${Suggesting} options=${models.map(({ name }) => name)} ...${bound(key)} />`;
    if (!choices) return html`<input autocomplete="off" spellcheck=${false} ...${bound(key)} />`;
    // A file may spell its choice in another way.
    const all = [...new Set(["", ...choices, values[key] ?? ""])];
    return html`<select disabled=${isFixed} ...${bound(key)}>
      ${all.map((choice) => html`<option value=${choice}>${choice || "Not set"}</option>`)}
    </select>`;
  }
  /** @param {string} key */
  const errorOf = (key) => (fault?.key === key ? fault.text : undefined);
  const nameHint = isNew ? "In lower case, such as code-reviewer." : "For another name, make a copy.";
  return html`<div class="card">
    <div class="fields main">
      <${Field} label="Name" error=${errorOf("name")} hint=${!isFixed && nameHint}>
        <input required autocomplete="off" spellcheck=${false} ...${bound("name")} readOnly=${!isNew} />
      <//>
      ${
        isNew &&
        html`<${Field} label="Kept in">
          <select ...${bound("owner")}>
            <option value="user">Your folder, for every workspace</option>
            <option value="project">The project's .agents/agents</option>
          </select>
        <//>`
      }
      <${Field} label="Description" error=${errorOf("description")} hint="It tells other agents when to delegate to this one." wide>
        <textarea rows="2" ...${bound("description")} />
      <//>
      <${Field} label="Instructions" wide><textarea class="mono" rows="12" ...${bound("instructions")} /><//>
    </div>
    <details>
      <summary>Advanced <span class="muted small">Tools, model, mode and limits</span></summary>
      <div class="fields">
        <${Field} label="Tools" error=${errorOf("tools")} hint="Also: workspace for all file and shell tools, inherit, or Bash(git diff). Blank: none." wide>
          <textarea class="mono" rows="2" spellcheck=${false} ...${bound("tools")} />
        <//>
        <${KnownTools} ...${form} />
        ${ADVANCED.map((field) => html`<${Field} label=${field.label} error=${errorOf(field.key)} hint=${field.hint}>${control(field)}<//>`)}
      </div>
      ${
        others.length > 0 &&
        html`<h3>Other keys <span class="muted small">They stay as they are in the file.</span></h3>
          <pre class="verbatim">${others.map(({ spelling, value }) => `${spelling}: ${value}`).join("\n")}</pre>`
      }
    </details>
  </div>`;
}

/**
 * The boxes show what the list comes to. An entry that stands for several tools is spelt out only when one of
 * them is unticked.
 * @param {FormProps} props
 */
function KnownTools({ directory, values, set, isFixed }) {
  const tools = useLoad(() => call("ListTools", { directory }), []).value?.tools ?? [];
  /** @type {string[]} */
  const listed = values.tools.match(ENTRY) ?? [];
  /** @type {string[]} */
  const denied = (values.disallowed_tools?.match(ENTRY) ?? []).filter((entry) => !entry.includes("("));
  const entries = [...listed, ...denied].filter((entry) => !tools.some(({ name }) => name === entry));
  const resolved = useLoad(() => call("ResolveTools", { directory, entries }), entries).value?.entries;
  /** @param {string} entry */
  const toolsOf = (entry) => resolved?.find((each) => each.entry === entry)?.tools ?? [entry];
  const withheld = denied.flatMap(toolsOf);
  const held = listed.flatMap(toolsOf).filter((name) => !withheld.includes(name));
  /** @param {string} name */
  function toggle(name) {
    const rest = listed.flatMap((entry) =>
      entry === "inherit" || toolsOf(entry).includes(name)
        ? toolsOf(entry).filter((each) => each !== name)
        : [entry],
    );
    set("tools", [...new Set(held.includes(name) ? rest : [...rest, name])].join(", "));
  }
  return html`<fieldset class="known" aria-label="Known tools" disabled=${isFixed || !resolved}>
    ${tools.map(
      ({
        name,
        description,
        missing,
      }) => html`<label class="tick mono" title=${withheld.includes(name) ? "It is disallowed below." : (missing ?? description)}>
        <input type="checkbox" checked=${held.includes(name)} disabled=${withheld.includes(name)} onChange=${() => toggle(name)} />${name}
      </label>`,
    )}
  </fieldset>`;
}
