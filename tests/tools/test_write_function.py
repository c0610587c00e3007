import pytest

from blitzd.core.errors import ToolError
from blitzd.tools.editing.definitions import with_functions

MODULE = "@cache\ndef one(\n    x,\n):\n    y = 1\n\n    return y\n\n\ndef two():\n    return 2\n"
CLASS = "class A:\r\n    def one(self):\r\n        return 1\r\n"


@pytest.mark.parametrize(
    ("before", "written", "after"),
    [
        (
            MODULE,
            "@cache\ndef one(x):\n    return x",
            "@cache\ndef one(x):\n    return x\n\n\ndef two():\n    return 2\n",
        ),
        (
            MODULE,
            "import os\n\ndef two():\n    return os",
            MODULE.replace("def two():\n    return 2", "import os\ndef two():\n    return os"),
        ),
        (MODULE, "def three():\n    pass\n", f"{MODULE}\n\ndef three():\n    pass\n"),
        (
            'def a() -> int:\n    """One.\n\n    Two."""\n    1\n',
            "def a():\n    2",
            'def a():\n    """One.\n\n    Two."""\n    2\n',
        ),
        (
            'def a():\n    """Old."""\n    1\n',
            'def a():\n    """New."""\n    2',
            'def a():\n    """New."""\n    2\n',
        ),
        (CLASS, "def one(self):\n    return 0", CLASS.replace("1", "0")),
        (CLASS, "def two(self):\n    pass", f"{CLASS}\r\n    def two(self):\r\n        pass\r\n"),
        (
            "export function a() {\n  x();\n}\nb();\n",
            "export function a() {\n  y();\n}",
            "export function a() {\n  y();\n}\nb();\n",
        ),
    ],
)
def test_a_function_replaces_its_namesake_or_goes_at_the_end(before, written, after):
    assert with_functions(before.encode(), written)[0].decode() == after


@pytest.mark.parametrize(
    ("before", "written"),
    [(MODULE, "x = 1"), (MODULE, "def two():\n    pass\ntwo()"), (CLASS * 2, "def one(self):\n    pass")],
)
def test_what_is_no_function_or_has_no_single_place_is_refused(before, written):
    with pytest.raises(ToolError, match="se replace_in_file"):
        with_functions(before.encode(), written)
