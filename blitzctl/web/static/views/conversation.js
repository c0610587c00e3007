// One session: its log, what it waits for, and the means to steer it.

import { useEffect, useState } from "preact/hooks";
import { call } from "../lib/api.js";
import { useLoad } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { overview } from "../lib/overview.js";
import { href, route } from "../lib/route.js";
import { useStore } from "../lib/store.js";
import { Empty, Message, Pending, Problem } from "../parts/basics.js";
import { Composer } from "./conversation/composer.js";
import { Header } from "./conversation/header.js";
import { Side } from "./conversation/side.js";
import { StatusBar } from "./conversation/status.js";
import { Transcript } from "./conversation/transcript.js";
import { useLog } from "./conversation/use-log.js";

/** @import { Log } from "./conversation/log.js" */

/** @param {{ id?: string }} props */
export function Conversation({ id = "" }) {
  const { log, chunks, draft, isReady, error } = useLog(id);
  const run = useLatestRun(log);
  // A reload must come back to the run that is on the screen, and not stop at the earlier one.
  useEffect(() => {
    if (log.run && /^(run|task)-\d+$/.test(id) && !route.value[2] && id !== log.run)
      history.replaceState(null, "", href("runs", log.run));
  }, [log.run]);
  const [sent, setSent] = useState(0);
  if (!isReady)
    return html`<main class="page">${error ? html`<${Missing} error=${error} />` : html`<${Pending} />`}</main>`;
  return html`<main class="conversation">
    <${Header} log=${log} run=${run} />
    <${Transcript} chunks=${chunks} draft=${draft} run=${log.run} sent=${sent} />
    <${Side} log=${log} />
    <footer>
      <${Problem} error=${error} />
      ${
        log.later
          ? html`<p class="note"><span>The session has gone on since. <a href=${href("runs", log.later)}>Go to ${log.later}</a></span></p>`
          : html`<${Composer} log=${log} run=${run} onSent=${() => setSent(sent + 1)} /><${StatusBar} log=${log} run=${run} />`
      }
    </footer>
  </main>`;
}

/** @param {{ error: Error }} props */
function Missing({ error }) {
  return html`<${Empty} title="This conversation can't be shown">
    <p role="alert"><${Message} text=${error.message} /></p>
    <a href=${href()}>To the board</a>
  <//>`;
}

/**
 * The overview holds every live run, but not every one that has ended.
 * @param {Log} log
 */
function useLatestRun({ run: id, version }) {
  const listed = useStore(overview).runs?.find((run) => run.id === id);
  const load = async () => (id && !listed ? call("GetRun", { id }) : null);
  const stored = useLoad(load, [id, !listed], version);
  return listed ?? stored.value?.run;
}
