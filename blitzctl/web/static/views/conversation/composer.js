// The box that steers the live run, answers its question, starts the next run, or takes a /command.

import { useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { warnBeforeLeaving, withValue } from "../../lib/forms.js";
import { useAction } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { overview } from "../../lib/overview.js";
import { go } from "../../lib/route.js";
import { keptStore, mediaStore, useStore } from "../../lib/store.js";
import { isLive } from "../../lib/words.js";
import { Problem } from "../../parts/basics.js";
import { Diff } from "../../parts/diff.js";
import { Markdown } from "../../parts/markdown.js";

/** @import { Run, Submitted } from "../../types.js" */
/** @import { Log } from "./log.js" */

/**
 * @typedef {object} Draft
 * @property {string} text
 * @property {string} [answers] The question that was open when it was begun. One that came later was not read.
 */

/** What has been typed and not sent, by session. */
const unsent = keptStore("messages", /** @type {Record<string, Draft | undefined>} */ ({}));
warnBeforeLeaving(() => Object.values(unsent.value).some((draft) => draft?.text.trim()));

// Safari ends a composition before it reports the Enter that ended it, and marks that key only so.
const COMPOSING_KEY = 229;
// Not a path such as /etc/hosts, nor a picture in Markdown.
const COMMAND = /^\/[^\s/]+(\s|$)/;
const SHELL = /^![^[!]/;

const isTouch = mediaStore("(pointer: coarse)");

/** @param {{ log: Log, run?: Run | null, onSent: () => void }} props */
export function Composer({ log, run, onSent }) {
  const { session, workspace: directory } = log;
  const { text, answers } = useStore(unsent)[session] ?? { text: "" };
  const { act, busy, error } = useAction();
  const [output, setOutput] = useState(/** @type {Submitted | null} */ (null));
  const questions = useStore(overview).requests.filter(
    ({ id, kind }) => kind === "question" && log.requests.has(id),
  );
  const [running, setRunning] = useState("");
  // A task's question is answered on its own card, unless it is the only one.
  const question =
    questions.find((each) => each.run === log.run) ?? (questions.length === 1 ? questions[0] : undefined);
  const idle = log.chunks.length ? "Continue the conversation" : "Say what to do";
  /** @param {Draft} draft */
  const keep = (draft) => unsent.set({ ...unsent.value, [session]: draft });
  /** @param {string} typed */
  const type = (typed) => keep({ text: typed, answers: text ? answers : question?.id });
  const isAnswer = Boolean(text && answers);

  /** @param {Event} event */
  function send(event) {
    event.preventDefault();
    if (!text.trim()) return;
    if (!isAnswer && SHELL.test(text)) return runCommand();
    act(async () => {
      setOutput(null);
      const done = await deliver();
      const typed = unsent.value[session]?.text ?? "";
      if (typed.startsWith(text)) keep({ text: typed.slice(text.length) || done?.refill || "" });
      if (done?.review) go("review", done.review);
      else if (done && done.session !== session) go("runs", done.session);
      else setOutput(done);
      onSent();
    });
  }

  async function deliver() {
    if (answers && !questions.some(({ id }) => id === answers)) {
      keep({ text });
      throw new Error(`${answers} no longer waits. Send it again to have it read as a message.`);
    }
    if (answers) await call("AnswerRequest", { id: answers, outcome: "answered", text });
    else if (COMMAND.test(text)) return call("Submit", { session, text, directory });
    else if (log.run) await call("SendMessage", { id: session, text, interactive: true, directory });
    else await call("StartRun", { session, prompt: text, interactive: true, directory });
    return null;
  }

  /** It may take long, and goes on if the connection drops, so it leaves the box at once. */
  function runCommand() {
    keep({ text: "" });
    setRunning(text);
    call("Submit", { session, text, directory })
      .catch((failure) => (failure.status === "UNAVAILABLE" ? undefined : act(() => Promise.reject(failure))))
      .finally(() => setRunning(""));
    onSent();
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
    ${running && html`<p class="muted small clipped" role="status">Running <code>${running.slice(1)}</code>…</p>`}
    ${question && text && !answers && html`<p class="muted small">You began this before ${question.id} came, so it is no answer to that.</p>`}
    <form key="box" class="composer" onSubmit=${send}>
      <textarea
        rows="1"
        dir="auto"
        aria-label="Your message"
        title="Enter sends. Shift+Enter breaks the line. /help lists the commands."
        placeholder=${question ? `Answer ${question.id}` : steering}
        value=${text}
        onInput=${withValue(type)}
        onKeyDown=${onKeyDown}
      />
      <button class="primary" disabled=${busy || !text.trim()}>${isAnswer ? "Send answer" : "Send"}</button>
    </form>`;
}
