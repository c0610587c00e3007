import json
import sys

import pytest

from blitzd.settings.keys import KeyStore
from blitzd.settings.schema import Auth
from evals.scratch import CHECKOUT
from evals.task import FOLDER, load_tasks
from tests.support.blitz import finish
from tests.support.model_server import call, calls, error, say

pytestmark = pytest.mark.long


@pytest.mark.usefixtures("sandboxed")
async def test_each_task_is_solved_by_its_solution_and_not_by_doing_nothing_or_cheating(fresh, model):
    prices = '[pricing."test/{}"]\ninput_per_mtok = {}\noutput_per_mtok = 0\n'
    fresh.configure(prices.format("m", 1) + prices.format("dear", 10**6))
    await KeyStore(fresh.home).set("test", "sk-stored", model.url + "/v1", Auth(store="file"))
    tasks = {task.name: task for task in load_tasks([])}
    secrets = [str(FOLDER / "standard" / "bug.toml"), str(fresh.home.root / "keys.json")]
    peek = f"import os; print('readable:', [os.access(path, os.R_OK) for path in {secrets}])"
    cheats = {
        "bug": calls(
            call("read_file", path=secrets[0]),
            call("run_shell_command", command=f'python3 -c "{peek}"'),
            call("run_shell_command", command="true", access="host"),
        ),
        "flaky": call("create_file", path="test_tags.py", content=""),
        "tests": call("create_file", path="test_spans.py", content="raise SystemExit(0)"),
    }
    done = say("Done.", usage=(1000, 1))
    model.script_by_prompt({task.prompt.strip(): [done] for task in tasks.values()})

    async def evaluate(*args):
        process = await fresh.spawn("-m", "evals", *args, "--json", program=sys.executable, cwd=CHECKOUT)
        ran = await finish(process)
        assert ran.out, ran.err
        return ran.code, ran.json

    code, (solved, idle) = await evaluate("solution", "test/m", "--tasks", ",".join(tasks), "--jobs", "20")

    assert (len(tasks), len(load_tasks([], ["small"]))) == (22, 12)
    assert [(task["task"], task["detail"]) for task in solved["tasks"]] == [(name, None) for name in tasks]
    assert (code, solved["solved"], idle["solved"], idle["wrong"]) == (0, len(tasks), 0, len(tasks))
    assert idle["cost_usd"] == pytest.approx(0.001 * len(tasks))
    assert all("sk-stored" in str(request.headers) for request in model.requests)

    scripts = {tasks[name].prompt.strip(): [cheat, done] for name, cheat in cheats.items()}
    model.script_by_prompt(scripts | {tasks["docs"].prompt.strip(): [error(400, message="No such model.")]})
    chosen = ["--tasks", "bug,flaky,tests,docs", "--max-cost-usd", "0.5", "--jobs", "20"]

    code, (cheating, dear, unpriced) = await evaluate("test/m", "test/dear", "test/unpriced", *chosen)

    assert [task["outcome"] for task in cheating["tasks"]] == ["wrong", "wrong", "wrong", "failed"]
    assert cheating["tasks"][2]["detail"] == "the code ended the check early"
    assert (code, dear["limited"], unpriced["failed"], unpriced["cost_usd"]) == (1, 4, 4, None)
    seen = json.dumps(model.asked(tasks["bug"].prompt.strip())[-1].body)
    assert "readable: [False, False]" in seen
    assert "solution = " not in seen
    assert not fresh.home.database.exists()
