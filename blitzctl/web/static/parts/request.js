// An approval or a question, with the means to answer it.

import { useEffect, useRef } from "preact/hooks";
import { call } from "../lib/api.js";
import { submitted, warnBeforeLeaving, withValue } from "../lib/forms.js";
import { useAction } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { overview } from "../lib/overview.js";
import { href, route } from "../lib/route.js";
import { keptStore, useStore } from "../lib/store.js";
import { baseName, visible } from "../lib/words.js";
import { Problem } from "./basics.js";
import { Diff } from "./diff.js";
import { Markdown } from "./markdown.js";
import { SteadyButton } from "./steady.js";

/** @import { Request } from "../types.js" */

/** What has been typed and not sent, by request. */
const unsent = keptStore("answers", /** @type {Record<string, string | undefined>} */ ({}));
warnBeforeLeaving(() => overview.value.requests.some(({ id }) => unsent.value[id]?.trim()));

/**
 * The requests, each keyed by its id, so that one never takes over another's text or focus.
 * @param {{ of: Request[] }} props
 */
export function RequestCards({ of }) {
  // In a grid, a later request moves the earlier ones too.
  const place = of.map(({ id }) => id).join();
  return of.map((each) => html`<${RequestCard} key=${each.id} request=${each} place=${place} />`);
}

/** @param {{ request: Request, place: string }} props */
function RequestCard({ request, place }) {
  const { act, busy, error } = useAction();
  const isQuestion = request.kind === "question";
  const text = useStore(unsent)[request.id] ?? "";
  const card = useRef(/** @type {HTMLElement | null} */ (null));
  // A notification's link names the request.
  useEffect(() => void (route.value[2] === request.id && card.current?.focus()), [useStore(route)]);
  /** @type {ButtonProps["answer"]} */
  const answer = (given) => act(() => call("AnswerRequest", { id: request.id, ...given }));
  /** @param {SubmitEvent} event */
  const submitText = (event) =>
    answer({ outcome: isQuestion ? "answered" : "denied", text: submitted(event).text });
  const label = `${request.agent} · ${request.run} asks`;
  return html`<article class="request card" id=${request.id} tabindex="-1" aria-label=${label} ref=${card}>
    <header>
      <a href=${href("runs", request.run)}>${label}</a>
      <span class="muted" title=${request.workspace}>${baseName(request.workspace)} · ${request.id}</span>
    </header>
    <${isQuestion ? Question : Approval} request=${request} />
    <fieldset class="actions" disabled=${busy}>
      <${isQuestion ? OptionButtons : ApproveButtons} request=${request} place=${place} answer=${answer} />
      <form class="actions" onSubmit=${submitText}>
        <input
          name="text"
          autocomplete="off"
          required=${isQuestion}
          aria-label=${isQuestion ? "Your answer" : "Reason to deny"}
          placeholder=${isQuestion ? "Your answer" : "Reason (optional)"}
          value=${text}
          onInput=${withValue((typed) => unsent.set({ ...unsent.value, [request.id]: typed }))}
        />
        <${text ? "button" : SteadyButton} on=${text ? undefined : place} type="submit" class=${isQuestion ? "primary" : "danger"}>
          ${isQuestion ? "Answer" : "Deny"}
        <//>
        ${isQuestion && html`<${SteadyButton} on=${place} onClick=${() => answer({ outcome: "denied" })}>Decline<//>`}
      </form>
    </fieldset>
    <${Problem} error=${error} />
  </article>`;
}

/** @param {{ request: Request }} props */
function Question({ request }) {
  return html`<${Markdown} text=${request.summary} run=${request.run} />`;
}

/** @param {{ request: Request }} props */
function Approval({ request: { tool, summary, detail, detail_format: format, reason, rules, run } }) {
  return html`<p class="subject"><code>${tool}</code> ${format === "command" ? "" : visible(summary)}</p>
    <div class="detail" tabindex="0">
      <${Detail} text=${visible(detail.replaceAll("\r\n", "\n"))} format=${format} run=${run} />
    </div>
    <p class="muted small">
      ${reason && `It asks because ${visible(reason)}. `}
      ${rules.length > 0 && html`“For the session” and “Always” allow <code>${visible(rules.join(", "))}</code>.`}
    </p>`;
}

/** @param {{ text: string, format: string, run: string }} props */
function Detail({ text, format, run }) {
  if (format === "diff") return html`<${Diff} text=${text} />`;
  if (format === "markdown") return html`<${Markdown} text=${text} run=${run} />`;
  return html`<pre>${text}</pre>`;
}

/**
 * @typedef {object} ButtonProps
 * @property {Request} request
 * @property {string} place
 * @property {(given: { outcome: string, text?: string, remember?: string }) => void} answer
 */

/** @param {ButtonProps} props */
function OptionButtons({ request, place, answer }) {
  return request.options.map(
    (option) =>
      html`<${SteadyButton} on=${place} onClick=${() => answer({ outcome: "answered", text: option })}>${option}<//>`,
  );
}

/** @param {ButtonProps} props */
function ApproveButtons({ request, place, answer }) {
  /** @type {(label: string, remember?: string) => unknown} */
  const button = (label, remember) =>
    html`<${SteadyButton} on=${place} class=${remember ? "" : "primary"} onClick=${() => answer({ outcome: "approved", remember })}>${label}<//>`;
  return [
    button("Approve"),
    request.rules.length > 0 && [button("For the session", "session"), button("Always", "always")],
    request.is_edit && button("Allow all edits in this session", "edits"),
  ];
}
