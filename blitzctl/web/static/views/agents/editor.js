// One agent's page: to read it, change it, copy it or make a new one.

import { useLayoutEffect, useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { useAction, useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { go, href } from "../../lib/route.js";
import { baseName } from "../../lib/words.js";
import { Pending, Problem, Warnings } from "../../parts/basics.js";
import { COPY, differing, NEW, useDraft } from "./drafts.js";
import { Fields } from "./fields.js";
import { BLANK, create, faultOf, otherKeys, update, valuesOf } from "./file.js";
import { Mend } from "./mend.js";

/** @import { GetAgentResponse } from "../../types.js" */
/** @import { Values } from "./drafts.js" */
/** @typedef {{ id: string, directory: string }} Place */

const STALE =
  "The file has changed since you began, so nothing was saved. The fields that you edited hold your text, and the rest show the file as it now is.";

/** @param {Place} props */
export function Editor({ id, directory }) {
  const name = id.replace(COPY, "");
  const loaded = useLoad(async () => (id === NEW ? undefined : call("GetAgent", { directory, name })), []);
  // The last that loaded, so that edits stay on show even if the file breaks or goes.
  const [file, setFile] = useState(useDraft(directory, id).draft?.base);
  useLayoutEffect(() => loaded.value && setFile(loaded.value), [loaded.value]);
  const form = { id, directory, file, setFile, reload: loaded.reload };
  return html`<header>
      <a class="small" href=${href("agents")}>← All agents in ${baseName(directory)}</a>
      <h1>${id}</h1>
      ${id === name && file && html`<p class="muted mono">${file.agent?.source}</p>`}
    </header>
    ${file || id === NEW ? html`<${Problem} error=${loaded.error} retry=${loaded.reload} /><${Form} ...${form} />` : html`<${loaded.error ? Mend : Pending} ...${{ name, directory, loaded }} />`}`;
}

/** @param {Place & { file?: GetAgentResponse, setFile: (file: GetAgentResponse) => void, reload: () => void }} props */
function Form({ id, directory, file, setFile, reload }) {
  const { draft, revise } = useDraft(directory, id);
  const { act, busy, error } = useAction();
  const [isSaved, setSaved] = useState(false);
  const existing = id.startsWith(COPY) ? undefined : file;
  const owner = existing?.agent?.owner;
  const isFixed = owner === "plugin" || owner === "built-in";
  const isStale = existing && draft && draft.base?.digest !== existing.digest;
  const start = existing ? valuesOf(existing) : valuesOfNew(file);
  const values = { ...start, ...draft?.edits };
  // The file may have the edits already, as when an outage took the answer to a save.
  useLayoutEffect(() => existing && revise((edits) => differing(edits, start)), [existing?.digest]);

  /** @type {(key: string, value: string) => void} */
  function set(key, value) {
    setSaved(false);
    revise((edits) => differing({ ...edits, [key]: value }, start), draft?.base ?? file);
  }

  async function save() {
    if (!existing) {
      const { agent } = await create(directory, values);
      revise(() => ({}));
      return go("agents", agent?.name ?? "", directory);
    }
    if (!draft) return;
    revise((edits) => edits, existing);
    await update(directory, existing, draft.edits).catch((failure) => {
      reload();
      throw failure;
    });
    const now = await call("GetAgent", { directory, name: id });
    setFile(now);
    // What was typed meanwhile stays.
    revise((edits) => differing(edits, { ...start, ...draft.edits }), now);
    setSaved(true);
  }

  /** @param {SubmitEvent} event */
  function submit(event) {
    event.preventDefault();
    if (!isFixed && (!isStale || event.submitter?.id === "anyway")) act(save);
  }

  const copy = html`<a class="button" href=${href("agents", COPY + id, directory)}>Make a copy</a>`;
  // With no edits left to save, an earlier failure no longer matters.
  const saveError = existing && !draft ? null : error;
  const fault = faultOf(saveError, values);
  const others = file ? otherKeys(file) : [];
  return html`<form aria-label="Agent" onSubmit=${submit}>
    ${
      isFixed &&
      html`<div class="note">
        <p>This agent ${owner === "plugin" ? "belongs to a plugin" : "is built in"}, so it can't be changed here.</p>${copy}
      </div>`
    }
    <${Warnings} of=${existing?.agent?.warnings} />
    ${existing?.agent?.pinned && html`<p class="note">In this workspace it is pinned to ${existing.agent.model}.</p>`}
    ${!existing && others.length > 0 && html`<p class="note">The copy won't have ${others.map(({ spelling }) => spelling).join(", ")}.</p>`}
    <${Fields} ...${{ directory, values, set, isFixed, fault }} isNew=${!existing} others=${existing ? others : []} />
    ${
      !isFixed &&
      html`<footer>
        <${Problem} error=${isStale ? new Error(STALE) : fault ? null : saveError} />
        <div class="actions">
          <button class="primary" disabled=${busy || isStale || (existing && !draft)}>${existing ? "Save" : "Create"}</button>
          ${isStale && html`<button id="anyway" disabled=${busy}>Save my edits anyway</button>`}
          ${draft && html`<button type="button" onClick=${() => act(async () => revise(() => ({})))}>Discard edits</button>`}
          <span class="muted" role="status">${draft ? `Not saved yet${fault ? ": see the field above" : ""}` : isSaved && "Saved. It applies from the next prompt."}</span>
          ${existing && copy}
        </div>
      </footer>`
    }
  </form>`;
}

/**
 * @param {GetAgentResponse} [file] The one that it is a copy of.
 * @returns {Values}
 */
function valuesOfNew(file) {
  if (!file) return BLANK;
  // The user's folder needs no trust, so a copy there would get what the project's file was denied.
  const owner = file.agent?.owner === "project" ? "project" : "user";
  return { ...valuesOf(file), name: `my-${file.agent?.name}`, display_name: "", owner };
}
