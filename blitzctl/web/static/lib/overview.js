// The runs and requests of every workspace, kept current for all views.

import { defaultWorkspace, watch } from "./api.js";
import { Store, useStore } from "./store.js";

/** @import { Request, Run } from "../types.js" */
/**
 * @typedef {object} Overview
 * @property {Run[] | null} runs Newest first, with their tasks, and in brief. Null until they are known.
 * @property {Request[]} requests Oldest first.
 * @property {Set<string>} failed As in Listing, like `toReview`.
 * @property {Set<string>} toReview
 * @property {import("./api.js").ApiError | null} outage Why this may be out of date.
 */

export const overview = new Store(
  /** @type {Overview} */ ({
    runs: null,
    requests: [],
    failed: new Set(),
    toReview: new Set(),
    outage: null,
  }),
);

/** Whether it holds every run, and not only the live, the unmerged and the latest. */
export const showsAll = new Store(false);

/** The workspace that a person has picked for new runs and for agents. */
export const pickedWorkspace = new Store("");

export function useWorkspace() {
  const picked = useStore(pickedWorkspace);
  const fallback = useStore(defaultWorkspace);
  return picked || fallback;
}

export function useWorkspaces() {
  const ofRuns = useStore(overview).runs?.map((run) => run.workspace) ?? [];
  return [...new Set([useStore(defaultWorkspace), ...ofRuns, useWorkspace()])].filter(Boolean);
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
      (update) => {
        for (const run of update.runs) runs.set(run.id, run);
        for (const request of update.requests) requests.set(request.id, request);
        if (update.listing) {
          runs = only(update.listing.runs, runs);
          requests = only(update.listing.requests, requests);
        }
        if (update.listing || overview.value.runs) {
          const { failed, toReview } = update.listing
            ? { failed: new Set(update.listing.failed), toReview: new Set(update.listing.to_review) }
            : overview.value;
          overview.set({
            runs: [...runs.values()],
            requests: [...requests.values()],
            failed,
            toReview,
            outage: null,
          });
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
