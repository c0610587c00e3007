// Runs in diagram.html. It answers each source from the page with SVG, or with why there is none.

addEventListener("message", async ({ source, data, origin }) => {
  if (source !== parent) return;
  /** @type {import("mermaid").Mermaid} */
  const mermaid = Reflect.get(window, "mermaid");
  try {
    mermaid.initialize({
      securityLevel: "strict",
      theme: data.isDark ? "dark" : "default",
      maxEdges: 500,
      // What a directive can't change, beside mermaid's own list. A theme of its own may not be readable on ours.
      secure: ["theme", "darkMode", "imageLabels"],
    });
    const { svg, width, height } = await mermaid.render("diagram", data.text);
    parent.postMessage({ svg, width, height }, origin);
  } catch (error) {
    const { code, message } = /** @type {import("mermaid").MermaidError} */ (error);
    parent.postMessage({ isTooLarge: code === "LIMIT", message }, origin);
  }
});
