// The events that are told in a line of Blitz's own.

import { count, duration } from "../../lib/words.js";

/** @import { Event } from "../../types.js" */

/**
 * @param {Event} event
 * @returns {{ text: string, isWarning?: boolean } | null}
 */
export function noteOn(event) {
  if (event.type === "notice") return { text: event.text, isWarning: event.level === "warning" };
  if (event.type === "model_retried") {
    const step = event.next_model ? `Going on with ${event.next_model}` : "Trying again";
    const when = event.delay_seconds ? ` in ${duration(Math.ceil(event.delay_seconds))}` : "";
    return { text: `${event.error} ${step}${when}.`, isWarning: true };
  }
  if (event.type === "hook_finished" && event.outcome !== "passed") {
    const how = event.outcome === "blocked" ? "blocked" : `failed (${event.brief})`;
    return { text: `The ${event.event} hook ${how}: ${event.output || event.command}`, isWarning: true };
  }
  const text = news(event);
  return text ? { text } : null;
}

/** @param {Event} event */
function news(event) {
  switch (event.type) {
    case "session_created":
      return event.fork && `This began as a copy of ${event.fork.session}.`;
    case "run_recovered":
      return `The daemon was restarted, and ${event.run} goes on.`;
    case "worktree_ready":
      return `In the worktree ${event.checkout?.name}, on ${event.checkout?.branch}.`;
    case "request_closed":
      return `${event.request} ${event.outcome}${event.text && `: ${event.text}`}`;
    case "rules_added":
      return `Allowed ${event.remember === "session" ? "for this session" : "in this workspace"}: ${event.allow.join(", ")}`;
    case "call_decided":
      return event.decision?.by === "reviewer" && event.decision.verdict === "allow"
        ? event.decision.reason
        : null;
    case "context_compacted":
      return "The model's context was made smaller, to make room.";
    case "run_undone":
      return `${event.redo ? "Redid" : "Undid"} the changes of ${event.run}.`;
    case "session_rewound": {
      const what = [event.to_seq !== null && "the conversation", event.undone.length && "the files"].filter(
        Boolean,
      );
      return event.before
        ? `Rewound ${what.join(" and ") || "nothing"} to before ${event.before}.`
        : "Took back the last rewind.";
    }
    case "attempts_compared":
      return `Compared ${count(event.attempts.length, "attempt")}.${event.attempts[0]?.rank ? ` The best is ${event.attempts[0].task}.` : ""}`;
    case "proof_recorded":
      return `${event.proof?.verdict}: ${event.proof?.evidence}.`;
    case "landing_changed":
      return `Landing on ${event.landing?.target}: ${[event.landing?.state, event.landing?.detail].filter(Boolean).join(", ")}`;
    case "batch_changed":
      return event.items.map((item) => `${item.run ?? `Line ${item.line}`}: ${item.state}.`).join(" ");
    case "pull_request_pushed":
      return event.commit && `${event.url} is at ${event.commit.slice(0, 7)}.`;
    default:
      return null;
  }
}
