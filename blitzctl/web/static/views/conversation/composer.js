// The box that steers the live run, answers its question, starts the next run, or takes a /command.

import { useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { warnBeforeLeaving, withValue } from "../../lib/forms.js";
import { useAction } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { overview } from "../../lib/overview.js";
import { go } from "../../lib/route.js";
import { mediaStore, Store, useStore } from "../../lib/store.js";
import { isLive } from "../../lib/words.js";
import { Problem } from "../../parts/basics.js";
import { Diff } from "../../parts/diff.js";
import { Markdown } from "../../parts/markdown.js";

/** @import { Run, Submitted } from "../../types.js" */
/** @import { Log } from "./log.js" */

/** What has been typed and not sent, by session. */
const unsent = new Store(/** @type {Record<string, string | undefined>} */ ({}));
warnBeforeLeaving(() => Object.values(unsent.value).some((text) => text?.trim()));

// Safari ends a composition before it reports the Enter that ended it, and marks that key only so.
const COMPOSING_KEY = 229;
// Not a path such as /etc/hosts, nor a picture in Markdown.
const COMMAND = /^(\/[^\s/]+(\s|$)|![^[!])/;

const isTouch = mediaStore("(pointer: coarse)");

/** @param {{ log: Log, run?: Run | null, onSent: () => void }} props */
export function Composer({ log, run, onSent }) {
  const { session, workspace: directory } = log;
  const text = useStore(unsent)[session] ?? "";
  const { act, busy, error } = useAction();
  const [output, setOutput] = useState(/** @type {Submitted | null} */ (null));
  const questions = useStore(overview).requests.filter(
    ({ id, kind }) => kind === "question" && log.requests.has(id),
  );
  const isCommand = COMMAND.test(text);
  // A task's question is answered on its own card, unless it is the only one.
  const question =
    questions.find((each) => each.run === log.run) ?? (questions.length === 1 ? questions[0] : undefined);
  const idle = log.chunks.length ? "Continue the conversation" : "Say what to do";
  /** @param {string} typed */
  const keep = (typed) => unsent.set({ ...unsent.value, [session]: typed });

  /** @param {Event} event */
  function send(event) {
    event.preventDefault();
    if (!text.trim()) return;
    act(async () => {
      setOutput(null);
      const done = await deliver();
      const typed = unsent.value[session] ?? "";
      if (typed.startsWith(text)) keep(typed.slice(text.length) || done?.refill || "");
      if (done && done.session !== session) go("runs", done.session);
      else setOutput(done);
      onSent();
    });
  }

  async function deliver() {
    if (isCommand) return call("Submit", { session, text, directory });
    if (question) await call("AnswerRequest", { id: question.id, outcome: "answered", text });
    else if (log.run) await call("SendMessage", { id: session, text, interactive: true, directory });
    else await call("StartRun", { session, prompt: text, interactive: true, directory });
    return null;
  }

  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    const isComposing = event.isComposing || event.keyCode === COMPOSING_KEY;
    // A phone's keyboard has no Shift+Enter, so there only the button sends.
    if (event.key === "Enter" && !event.shiftKey && !isComposing && !isTouch.value) send(event);
  }

  const steering = run && isLive(run) ? "Steer it at its next step" : idle;
  return html`<${Problem} error=${error} />
    ${
      output &&
      (output.markdown || output.diff) &&
      html`<section class="card command-output" aria-label="Output of the command">
        <button type="button" class="quiet" aria-label="Close" onClick=${() => setOutput(null)}>✕</button>
        ${output.markdown && html`<${Markdown} text=${output.markdown} />`}
        ${output.diff && html`<${Diff} text=${output.diff} />`}
      </section>`
    }
    <form key="box" class="composer" onSubmit=${send}>
      <textarea
        rows="1"
        dir="auto"
        aria-label="Your message"
        title="Enter sends. Shift+Enter breaks the line. /help lists the commands."
        placeholder=${question ? `Answer ${question.id}` : steering}
        value=${text}
        onInput=${withValue(keep)}
        onKeyDown=${onKeyDown}
      />
      <button class="primary" disabled=${busy || !text.trim()}>Send</button>
    </form>`;
}
