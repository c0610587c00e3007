import pytest

from blitzd.worktrees.messages import CommitStyle, from_reply, plain_message

PLAIN, TYPED = (
    CommitStyle(["Add the cart"]),
    CommitStyle(["feat: add the cart", "fix(cart): round", "Release 1"]),
)
FILES = {"cart.py": "M", "tests/test_cart.py": "A"}
BODY = "Add tests/test_cart.py. Change cart.py."


@pytest.mark.parametrize(
    ("prompt", "style", "subject"),
    [
        ("fix the total. It is wrong", PLAIN, "Fix the total"),
        ("Great, now please add a tip, thanks!", TYPED, "feat: add a tip"),
        ("JSON export drops rows", TYPED, "chore: JSON export drops rows"),
        ("why does my cart round down?", PLAIN, "Update cart.py and 1 more"),
        ("again", TYPED, "chore: update cart.py and 1 more"),
        ("fix " + "it " * 40, PLAIN, "Update cart.py and 1 more"),
    ],
)
def test_a_plain_message(prompt, style, subject):
    assert plain_message(prompt, FILES, style) == f"{subject}\n\n{BODY}"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (
            "Here it is:\n\n```text\nRound it\n\nA cent was lost.\n```\nAnything more?",
            "Round it\n\nA cent was lost.",
        ),
        ("<think>Hm.</think>**Round it.**\n\nHope this helps!", f"Round it\n\n{BODY}"),
        ("Round it\n\nSo:\n\n```\nround(x)\n```", "Round it\n\nSo:\n\n```\nround(x)\n```"),
        ("Done.", None),
        ("I've fixed the total. Let me know if you need more!", None),
    ],
)
def test_a_models_message_holds_no_chat(reply, message):
    assert from_reply(reply, FILES, PLAIN) == message
