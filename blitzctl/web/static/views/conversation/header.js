// The session's title, and its latest run with what can be done to it.

import { useState } from "preact/hooks";
import { call } from "../../lib/api.js";
import { submitted, withValue } from "../../lib/forms.js";
import { useAction } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { href } from "../../lib/route.js";
import { baseName, canReview, dollars, isLive } from "../../lib/words.js";
import { Elapsed, Problem, State } from "../../parts/basics.js";
import { SteadyButton } from "../../parts/steady.js";

/** @import { Run } from "../../types.js" */
/** @import { Log } from "./log.js" */

/** @param {{ log: Log, run?: Run | null }} props */
export function Header({ log, run }) {
  const { act, busy, error } = useAction(`${run?.id} ${run?.state}`);
  return html`<header>
    <div class="about">
      <h1 class="clipped" title=${log.title}>${log.title || log.session}</h1>
      <p class="muted small clipped" title=${log.workspace}>
        ${run?.parent && html`<a href=${href("runs", run.parent)}>↑ Task of ${run.parent}</a>${" · "}`}
        ${[log.run, log.session, baseName(log.workspace), run?.branch].filter(Boolean).join(" · ")}
      </p>
    </div>
    ${
      run &&
      html`<fieldset class="actions" disabled=${busy}>
        <span role="status" aria-label="State"><${State} of=${run} /></span>
        <span class="figure"><${Elapsed} run=${run} /> · ${dollars(run.cost_usd)}</span>
        <${Actions} run=${run} directory=${log.workspace} act=${act} isFollowed=${Boolean(log.later)} />
      </fieldset>`
    }
    <${Problem} error=${error} />
  </header>`;
}

/** @typedef {{ run: Run, directory: string, isFollowed?: boolean, act: (work: () => Promise<unknown>) => void }} ActionProps */

/** @param {ActionProps} props */
function Actions({ run, directory, act, isFollowed }) {
  if (isLive(run)) {
    return html`<${SteadyButton} on=${run.id} class="danger" onClick=${() => act(() => call("StopRun", { id: run.id }))}>Stop<//>`;
  }
  const canResume = run.state !== "done" && !run.rewound && !isFollowed;
  return html`${canResume && html`<${Resume} key=${run.limits?.max_cost_usd} run=${run} directory=${directory} act=${act} />`}
    ${canReview(run) && html`<a class="button primary" href=${href("review", run.id)}>Review</a>`}`;
}

/** @param {ActionProps} props */
function Resume({ run: { id, background, capped_by, limits }, directory, act }) {
  const [cap, setCap] = useState(String((limits?.max_cost_usd ?? 0) * 2));
  /** @param {SubmitEvent} event */
  function resume(event) {
    const given = submitted(event).cap;
    const limits = given ? { max_cost_usd: Number(given) } : undefined;
    act(() => call("ResumeRun", { id, directory, limits, background, interactive: !background }));
  }
  return html`<form class="actions" onSubmit=${resume}>
    ${
      capped_by === id &&
      html`<label class="tick small">
        New cap in $<input name="cap" type="number" min="0" step="any" required value=${cap} onInput=${withValue(setCap)} />
      </label>`
    }
    <${SteadyButton} on=${id} type="submit">Resume<//>
  </form>`;
}
