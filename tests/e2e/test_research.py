import json
import re

from tests.support.replies import call, say
from tests.support.site import LocalSite


async def test_web_retriever_searches_reads_follows_a_link_and_answers(blitz, model):
    def researcher(request):
        if not request.results:
            return call("web_search", query="widget retry limit")
        last = request.results[-1]
        if limit := re.search(r"gives up after (\d+)", last):
            return say(f"{limit[1]} tries.")
        link = re.search(r"\[les détails\]\((\S+)\)|redirects to (\S+)|^(http\S+)$", last, re.MULTILINE)
        return call("web_fetch", url=link[link.lastindex]) if link else say(f"Stuck: {last}")

    async with LocalSite() as engine, LocalSite() as docs, LocalSite() as mirror:
        hit = {"url": f"{docs.url}/guide", "title": "Widget guide", "content": "On retries."}
        engine.put("/search", json.dumps({"results": [hit]}), "application/json")
        docs.put(
            "/guide", '<meta charset="latin1"><p>Voir <a href="limits">les détails</a>'.encode("latin-1")
        )
        docs.put("/limits", status=301, Location=f"{mirror.url}/limits.txt")
        mirror.put("/limits.txt", "It gives up after 17 tries.", "text/plain")
        allowed = [f"web(127.0.0.1:{site.port})" for site in (docs, mirror)]
        blitz.configure(f"[permissions]\nallow = {allowed}\nask = {allowed[1:]}")
        blitz.write(".blitz/settings.toml", f'[web]\nsearch_url = "{docs.url}"')
        blitz.env |= {"SEARXNG_URL": engine.url, "TAVILY_API_KEY": "tvly-kept-out"}
        blitz.env["BLITZ_AGENT"] = "web-retriever"
        model.respond(researcher)

        run = await blitz.start("How often does a widget retry?", mode="plan")
        await blitz.answer((await blitz.request(run.id)).id)
        redirected = await blitz.request(run.id, 2)
        assert mirror.paths == []
        await blitz.answer(redirected.id)
        run = await blitz.end(run.id)

    assert (run.state, run.result) == ("done", "17 tries.")
    assert [dict(each.query) for each in engine.requests] == [{"q": "widget retry limit", "format": "json"}]
    assert (docs.paths, mirror.paths) == (["/guide", "/limits"], ["/limits.txt"])
    assert "never comes from a project" in str(await blitz.events(run.id))
    kept = [path for path in blitz.home.root.glob("*") if path.is_file()]
    assert not any(b"tvly-kept-out" in path.read_bytes() for path in kept)
