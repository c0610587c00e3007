// The runs and requests of every workspace, kept current for all views.

import { host, watch } from "./api.js";
import { Store, useStore } from "./store.js";

/** @import { Request, Run } from "../types.js" */
/**
 * @typedef {object} Overview
 * @property {Run[] | null} runs Newest first, with their tasks, and in brief. Null until they are known.
 * @property {Request[]} requests Oldest first.
 * @property {import("./api.js").ApiError | null} outage Why this may be out of date.
 */

export const overview = new Store(/** @type {Overview} */ ({ runs: null, requests: [], outage: null }));

/** Whether it holds every run, and not only the live, the unmerged and the latest. */
export const showsAll = new Store(false);

/** The workspace that a person has picked for new runs and for agents. */
export const pickedWorkspace = new Store("");

export function useWorkspace() {
  const [picked, here] = [useStore(pickedWorkspace), useStore(host)];
  return picked || here?.workspace || "";
}

export function useWorkspaces() {
  const [{ runs }, here, current] = [useStore(overview), useStore(host), useWorkspace()];
  return [...new Set([here?.workspace ?? "", ...(runs ?? []).map((run) => run.workspace), current])].filter(
    Boolean,
  );
}

export function followOverview() {
  /** @type {Map<string, Run>} */
  let runs = new Map();
  /** @type {Map<string, Request>} */
  let requests = new Map();
  const follow = () =>
    watch(
      "WatchOverview",
      () => ({ all: showsAll.value }),
      (news) => {
        for (const run of news.runs) runs.set(run.id, run);
        for (const request of news.requests) requests.set(request.id, request);
        if (news.listing) {
          runs = only(news.listing.runs, runs);
          requests = only(news.listing.requests, requests);
        }
        if (news.listing || overview.value.runs) {
          overview.set({ runs: [...runs.values()], requests: [...requests.values()], outage: null });
        }
      },
      (outage) => overview.set({ ...overview.value, outage }),
    );
  let stop = follow();
  showsAll.listen(() => {
    stop();
    stop = follow();
  });
}

/**
 * @template T
 * @param {string[]} ids
 * @param {Map<string, T>} known
 */
function only(ids, known) {
  return new Map(ids.map((id) => [id, /** @type {T} */ (known.get(id))]));
}
