// How each item of the log looks.

import { useMemo } from "preact/hooks";
import { html } from "../../lib/html.js";
import { count, duration, moment } from "../../lib/words.js";
import { Message, State } from "../../parts/basics.js";
import { Clamped } from "../../parts/clamped.js";
import { Markdown } from "../../parts/markdown.js";
import { Call, Pictures } from "./call.js";
import { Fold } from "./fold.js";
import { TaskEntry } from "./task.js";

/** @import { EndItem, Item, MessageItem, NoteItem, ReplyItem } from "./log.js" */

const LOOKS = { message: Said, reply: Reply, call: Call, task: TaskEntry, end: End, note: Note };
const FATES = { unread: "Not read yet", withdrawn: "Never read", read: "" };
/** @type {Record<string, string | undefined>} */
const FINISHES = {
  interrupted: "The reply broke off here.",
  length: "The reply met the model's length limit.",
};

/** @param {{ item: Item }} props */
export function Entry({ item }) {
  return useMemo(() => html`<${LOOKS[item.kind]} item=${item} />`, [item]);
}

/** @param {{ item: MessageItem }} props */
function Said({ item: { event, fate } }) {
  if (event.sender !== "user") {
    const label = event.task ? `Report of ${event.task}` : "Blitz's reminder to the agent";
    return html`<${Fold} kind="aside" label=${label}><pre tabindex="0">${event.text}</pre><//>`;
  }
  return html`<article class="said ${fate}" aria-label="Message" title=${moment(event.time)}>
    <${Clamped}><p class="verbatim" dir="auto">${event.text}</p><//>
    ${event.attachments.map(({ path }) => html`<code class="muted">+ ${path}</code>`)}
    <${Pictures} media=${event.attachments.flatMap((each) => each.media)} session=${event.session} seq=${event.seq} />
    ${FATES[fate] && html`<small class="muted">${FATES[fate]}</small>`}
  </article>`;
}

/** @param {{ item: ReplyItem, unfinished?: boolean }} props */
export function Reply({ item: { text, reasoning, run, finish }, unfinished }) {
  return html`<article class="reply" aria-label="Reply" aria-busy=${unfinished}>
    ${
      reasoning.trim() &&
      html`<${Fold} kind="aside" label=${unfinished && !text ? "Thinking…" : "Reasoning"}>
        <${Markdown} text=${reasoning} unfinished />
      <//>`
    }
    <${Markdown} text=${text} run=${run} unfinished=${unfinished} />
    ${FINISHES[finish] && html`<p class="muted small">${FINISHES[finish]}</p>`}
  </article>`;
}

/** @param {{ item: EndItem }} props */
function End({ item: { event } }) {
  const unread = event.unread_messages && `${count(event.unread_messages, "message")} not read`;
  return html`<div class="end">
    <p class="rule muted small" title=${moment(event.time)}>
      <${State} of=${event} />${[event.run, duration(event.worked_seconds), unread].filter(Boolean).join(" · ")}
    </p>
    ${event.error && html`<div class="note ${event.state === "failed" ? "error" : "warning"}"><p><${Message} text=${event.error} /></p></div>`}
  </div>`;
}

/** @param {{ item: NoteItem }} props */
function Note({ item: { text, isWarning } }) {
  return html`<div class=${isWarning ? "note warning" : "remark muted small"}><p><${Message} text=${text} /></p></div>`;
}
