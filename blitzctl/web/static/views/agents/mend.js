// An agent's file that does not load, as text to be mended.

import { call } from "../../lib/api.js";
import { withValue } from "../../lib/forms.js";
import { useAction, useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { go } from "../../lib/route.js";
import { Field, Pending, Problem } from "../../parts/basics.js";
import { SteadyButton } from "../../parts/steady.js";
import { useDraft } from "./drafts.js";

const STALE = "The file has changed since you began. Discard your edits to see it as it now is.";

/** @param {{ name: string, directory: string, loaded: { error?: Error, reload: () => void } }} props */
export function Mend({ name, directory, loaded }) {
  const file = useLoad(() => call("GetAgentFile", { directory, name }), []);
  const { draft, revise } = useDraft(directory, name);
  const { act, busy, error } = useAction();
  if (!file.value) return html`<${Pending} of=${file.error && loaded} />`;
  const { path, digest, content } = file.value;
  const isStale = draft && draft.edits.digest !== digest;
  const written = new TextDecoder("utf-8", { ignoreBOM: true }).decode(
    Uint8Array.from(atob(content), (each) => each.charCodeAt(0)),
  );
  // A text box has only line feeds.
  const text = draft?.edits.file ?? written.replaceAll("\r\n", "\n");

  /** @param {SubmitEvent} event */
  function save(event) {
    event.preventDefault();
    const bytes = new TextEncoder().encode(written.includes("\r\n") ? text.replaceAll("\n", "\r\n") : text);
    const mended = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    act(async () => {
      const { agent } = await call("UpdateAgentFile", { directory, name, digest, content: mended }).finally(
        file.reload,
      );
      revise(() => ({}));
      if (agent?.name === name) loaded.reload();
      else go("agents", agent?.name ?? "", directory);
    });
  }

  return html`<form aria-label="Agent's file" onSubmit=${save}>
    <${Problem} error=${error ? undefined : loaded.error} />
    <div class="card">
      <div class="fields main">
        <${Field} label=${path} error=${isStale ? STALE : error?.message} wide>
          <textarea class="mono" rows="20" spellcheck=${false} value=${text} onInput=${withValue((file) => revise((edits) => ({ digest, ...edits, file })))} />
        <//>
      </div>
    </div>
    <footer><div class="actions"><${SteadyButton} on=${digest} type="submit" class="primary" disabled=${busy || !draft}>${isStale ? "Save mine anyway" : "Save"}<//>${draft && html`<button type="button" onClick=${() => act(async () => revise(() => ({})))}>Discard edits</button>`}</div></footer>
  </form>`;
}
