// The keys of an agent's file as a form's values, and the calls that write them.

import { call } from "../../lib/api.js";
import { AGENCIES, EFFORTS, MODES } from "../../lib/words.js";

/** @import { GetAgentResponse } from "../../types.js" */
/** @import { Values } from "./drafts.js" */

/** @type {{ key: string, label: string, hint?: string, choices?: string[] }[]} */
export const ADVANCED = [
  { key: "model", label: "Model", hint: "Blank: the session's." },
  { key: "permission_mode", label: "Mode", hint: "As a delegate.", choices: MODES },
  { key: "agency_level", label: "Agency", hint: "As a delegate.", choices: AGENCIES },
  { key: "max_turns", label: "Max turns", hint: "As a delegate." },
  { key: "display_name", label: "Display name" },
  { key: "persona", label: "Persona", hint: "Such as coder or researcher." },
  { key: "background", label: "Background", hint: "When it is delegated to.", choices: ["true", "false"] },
  { key: "isolation", label: "Isolation", hint: "It needs background.", choices: ["none", "worktree"] },
  { key: "disallowed_tools", label: "Disallowed tools", hint: "Taken away from its tools." },
  { key: "delegate_tools", label: "Delegates' tools", hint: "What they may hold beyond its own." },
  { key: "skills", label: "Skills", hint: "Names, separated by commas." },
  { key: "env_allowlist", label: "Allowed variables", hint: "Secrets that its commands may see." },
  { key: "effort", label: "Effort", choices: EFFORTS },
  { key: "temperature", label: "Temperature" },
  { key: "top_p", label: "Top p" },
  { key: "thinking_budget", label: "Thinking budget" },
  { key: "max_tokens", label: "Max output tokens" },
  { key: "max_context_tokens", label: "Max context tokens" },
  { key: "summarizer_model", label: "Summarizer model" },
];
const SETTABLE = ["description", "tools", ...ADVANCED.map(({ key }) => key)];

/** @type {Values} */
export const BLANK = { owner: "user", tools: "read_file, list_files, glob, grep" };

/**
 * @param {GetAgentResponse} file
 * @returns {Values}
 */
export function valuesOf({ agent, keys, instructions }) {
  const written = keys.filter(({ key }) => SETTABLE.includes(key)).map(({ key, value }) => [key, value]);
  // Another product's file inherits by leaving the key out.
  const tools = agent?.inherits_tools ? "inherit" : "";
  return { name: agent?.name ?? "", tools, instructions, ...Object.fromEntries(written) };
}

/** @param {GetAgentResponse} file */
export const otherKeys = (file) => file.keys.filter(({ key }) => key !== "name" && !SETTABLE.includes(key));

/**
 * @param {string} directory
 * @param {Values} values
 */
export function create(directory, values) {
  const keys = ADVANCED.map(({ key }) => ({ key, value: values[key]?.trim() })).filter(({ value }) => value);
  return call("CreateAgent", {
    directory,
    name: values.name.trim(),
    project: values.owner === "project",
    draft: {
      description: values.description?.trim(),
      instructions: values.instructions,
      tools: values.tools,
      keys,
    },
  });
}

/**
 * A blank field takes its key out. Blank tools are written as none, since to leave them out may grant all.
 * @param {string} directory
 * @param {GetAgentResponse} base
 * @param {Values} edits
 */
export function update(directory, { agent, digest }, { instructions, ...edits }) {
  const remove = Object.keys(edits).filter((key) => key !== "tools" && !edits[key].trim());
  const keys = Object.entries(edits)
    .filter(([key]) => !remove.includes(key))
    .map(([key, value]) => ({ key, value }));
  return call("UpdateAgent", { directory, name: agent?.name, digest, keys, remove, instructions });
}

/**
 * The field that a refusal is about, if it names one, and the rest of what it says.
 * @param {Error | null | undefined} error
 * @param {Values} values
 */
export function faultOf(error, values) {
  const [, named = "", text = ""] = /\bbad (\w+)[^:]*: (.*)/s.exec(error?.message ?? "") ?? [];
  if (error && !named && /another name/.test(error.message)) return { key: "name", text: error.message };
  const key = [...SETTABLE, "name"].find(
    (each) => each in values && each.replaceAll("_", "") === named.replaceAll("_", "").toLowerCase(),
  );
  return key ? { key, text: text[0].toUpperCase() + text.slice(1) } : undefined;
}
