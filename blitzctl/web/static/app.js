// The frame around every view: the bar, the theme, outages, and the keys that work everywhere.

import { render } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";
import { html } from "./lib/html.js";
import { followOverview, overview } from "./lib/overview.js";
import { go, href, route } from "./lib/route.js";
import { useStore } from "./lib/store.js";
import { nextTheme, theme } from "./lib/theme.js";
import { Empty, Message, Problem } from "./parts/basics.js";
import { Agents } from "./views/agents.js";
import { Board } from "./views/board.js";
import { Conversation } from "./views/conversation.js";
import { Review } from "./views/review.js";
import { Spend } from "./views/spend.js";

const VIEWS = new Map(
  Object.entries({ "": Board, runs: Conversation, review: Review, agents: Agents, spend: Spend }),
);
const TABS = [
  { label: "Board", views: ["", "runs", "review"] },
  { label: "Agents", views: ["agents"] },
  { label: "Spend", views: ["spend"] },
];

function App() {
  const [name = "", id, more] = useStore(route);
  const { requests, outage } = useStore(overview);
  useEffect(() => {
    const title = id ? `${id} · Blitz` : "Blitz";
    document.title = requests.length ? `(${requests.length}) ${title}` : title;
  }, [requests.length, id]);
  return html`<header class="bar">
      <a class="brand" href=${href()}><img src="icon.svg" alt="" width="22" height="22" />Blitz</a>
      <nav aria-label="Views">
        ${TABS.map(
          ({ label, views }) =>
            html`<a href=${href(views[0])} aria-current=${views.includes(name) ? "page" : undefined}>${label}</a>`,
        )}
      </nav>
      ${
        requests.length > 0 &&
        html`<button type="button" class="asking" onClick=${showNextRequest}>
          ${requests.length} waiting<kbd>Ctrl+J</kbd>
        </button>`
      }
      <${ThemeButton} />
    </header>
    ${
      outage &&
      html`<p class="outage" role="alert">
        <${Message} text=${outage.message} />
        ${outage.status === "UNAVAILABLE" ? " Reconnecting…" : " This page is no longer kept up to date."}
      </p>`
    }
    <${View} key=${name} name=${name} id=${id} more=${more} />`;
}

/** @param {{ name: string, id?: string, more?: string }} props */
function View({ name, id, more }) {
  const [error, retry] = useErrorBoundary(console.error);
  if (error) return html`<main class="page"><${Problem} error=${error} retry=${retry} /></main>`;
  const view = VIEWS.get(name);
  if (view) return html`<${view} key=${id} id=${id} more=${more} />`;
  return html`<main class="page"><${Empty} title="There is no such page"><a href=${href()}>To the board</a><//></main>`;
}

function ThemeButton() {
  const current = useStore(theme);
  return html`<button type="button" class="quiet" aria-label="Theme: ${current}" title="Change the theme" onClick=${nextTheme}>
    ◐<span class="wide-only">${current}</span>
  </button>`;
}

/** The card takes the focus, not its button, so that a key meant for something else approves nothing. */
function showNextRequest() {
  const { requests } = overview.value;
  const focused = document.activeElement?.closest(".request")?.id;
  const next = requests[(requests.findIndex(({ id }) => id === focused) + 1) % requests.length];
  if (!next) return;
  const focus = () => document.getElementById(next.id)?.focus();
  if (document.getElementById(next.id)) return focus();
  addEventListener("hashchange", () => setTimeout(focus), { once: true });
  go();
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey && !event.shiftKey && !event.altKey && event.key.toLowerCase() === "j") {
    event.preventDefault();
    showNextRequest();
  }
});
followOverview();
document.body.replaceChildren();
render(html`<${App} />`, document.body);
