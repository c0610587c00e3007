// Trades a pairing code, from the address or from the form, for this device's cookie.

const form = document.forms[0];
const problem = /** @type {Element} */ (document.querySelector("[role=alert]"));
const isLink = location.pathname === "/pair";

/** @param {string} code */
async function pair(code) {
  problem.className = "";
  problem.textContent = "Pairing…";
  const answer = await fetch("/pair", { method: "POST", body: code, referrerPolicy: "origin" }).catch(
    () => null,
  );
  if (answer?.ok) return isLink ? location.replace("/") : location.reload();
  problem.className = "note error";
  problem.textContent = answer ? await answer.text() : "Blitz can't be reached.";
}

function pairByLink() {
  const code = location.hash.slice(1);
  if (!isLink || !code) return;
  history.replaceState(null, "", "/pair");
  pair(code);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  pair(String(new FormData(form).get("code")));
});
addEventListener("hashchange", pairByLink);
pairByLink();
