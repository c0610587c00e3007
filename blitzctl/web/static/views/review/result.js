// What the agent said of its work, and what the check said.

import { collect } from "../../lib/api.js";
import { useLoad } from "../../lib/hooks.js";
import { html } from "../../lib/html.js";
import { href } from "../../lib/route.js";
import { isLive } from "../../lib/words.js";
import { Message, Pending } from "../../parts/basics.js";
import { Clamped } from "../../parts/clamped.js";
import { Markdown } from "../../parts/markdown.js";

/** @import { Run } from "../../types.js" */

/** @param {{ run: Run, latest: Run }} props */
export function RunResult({ run, latest }) {
  if (!(run.result || latest.result || latest.error || latest.check)) return null;
  return html`<section class="card result" aria-label="Result">
    ${latest.check && html`<${Check} run=${latest} />`}
    ${latest.error && latest.reason !== "check" && html`<p class="cause"><${Message} text=${latest.error} /></p>`}
    <${Answer} run=${run} title=${run.state === "done" ? "The agent's answer" : "The agent's last message"} />
    ${
      latest.id !== run.id &&
      html`<${Answer} run=${latest} title=${html`Since then, in <a href=${href("runs", latest.id)}>${latest.id}</a>`} />`
    }
  </section>`;
}

/** @param {{ run: Run, title: import("../../lib/html.js").Children }} props */
function Answer({ run, title }) {
  if (!run.result) return null;
  return html`<details open>
    <summary>${title}</summary>
    <${Clamped}><${Markdown} text=${run.result} run=${run.id} unfinished=${isLive(run)} /><//>
  </details>`;
}

/** @param {{ passed: boolean | null }} props */
export function CheckState({ passed }) {
  if (passed === null) return html`<span class="state">not run</span>`;
  return html`<span class="state ${passed ? "done" : "failed"}">${passed ? "passed" : "failed"}</span>`;
}

/** @param {{ run: Run }} props */
function Check({ run }) {
  return html`<div class="check">
    <div class="actions"><h2>Check</h2><${CheckState} passed=${run.check_passed} /><code>${run.check?.command}</code></div>
    ${run.proof && html`<p><strong>${run.proof.verdict}</strong>: ${run.proof.evidence}.</p>`}
    ${run.check_passed === false && html`<${CheckOutput} run=${run} />`}
  </div>`;
}

/** @param {{ run: Run }} props */
function CheckOutput({ run }) {
  const output = useLoad(async () => {
    const parts = await collect("WatchSession", { id: run.session });
    const last = parts
      .flatMap(({ events }) => events)
      .filter((event) => event.type === "command_finished")
      .findLast((event) => event.run === run.id && event.purpose === "check");
    return last?.output || last?.brief || "It printed nothing.";
  }, [run.id, run.state, run.turns]);
  return output.value
    ? html`<pre class="output" tabindex="0">${output.value}</pre>`
    : html`<${Pending} of=${output} />`;
}
