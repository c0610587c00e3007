"""Small projects, each with a dependency and a test that fails until `PRICE = 1` becomes `PRICE = 2`."""

import json
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Project:
    files: dict[str, str]
    install: str
    check: str
    code: str
    """The file with the price."""
    installed: str = ""
    """What to delete, for the checkout to have nothing installed."""
    upgrade: str = ""
    """Takes `tax` to 2.0.0."""

    def inside(self, folder):
        enter = f"cd {folder} && "
        return replace(
            self,
            files={f"{folder}/{name}": text for name, text in self.files.items()},
            install=enter + self.install,
            check=enter + self.check,
            code=f"{folder}/{self.code}",
        )


# A build backend of its own, so that no registry need have one.
_BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    name, info = "shop-1-py3-none-any.whl", "shop-1.dist-info"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("shop.pth", os.path.abspath("src"))
        wheel.writestr(f"{info}/METADATA",
            "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\nRequires-Dist: tax\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD",
            f"shop.pth,,\\n{info}/METADATA,,\\n{info}/WHEEL,,\\n{info}/RECORD,,\\n")
    open("src/shop/_version.py", "w").close()
    return name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name, info = build_editable(folder), "shop-1.dist-info"
    with zipfile.ZipFile(os.path.join(folder, name)) as editable:
        files = {path: editable.read(path) for path in (f"{info}/METADATA", f"{info}/WHEEL")}
    files["shop/__init__.py"] = open("src/shop/__init__.py").read()
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
    return name
"""
_PYPROJECT = (
    '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["tax==1.0.0"]\n'
)
_BUILD = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
_PYTHON = {
    ".gitignore": "__pycache__/\n_version.py\n",
    "pyproject.toml": _PYPROJECT + _BUILD,
    "backend.py": _BACKEND,
    "src/shop/__init__.py": "from shop import _version\n\nPRICE = 1\n",
    "check.py": "import shop, tax\n\nprint('rate', tax.RATE)\nassert shop.PRICE == 2\n",
}
_NODE_CHECK = "console.log('rate', String(require('tax')))\nrequire('assert').equal(require('{}'), 2)\n"


def _node(install, run, upgrade, **more):
    manifest = {"name": "shop", "scripts": {"test": "run-test check.js"}, "dependencies": {"tax": "1.0.0"}}
    files = {
        ".gitignore": "node_modules/\n.pnp.*\n.yarn/\n",
        "package.json": json.dumps(manifest),
        "index.js": "const PRICE = 1\nmodule.exports = PRICE\n",
        "check.js": _NODE_CHECK.format("./index.js"),
    }
    return Project(files | more, install, run, "index.js", "node_modules .pnp.* .yarn", upgrade)


def _workspace(install, check, version, **more):
    app = {
        "name": "app",
        "scripts": {"test": "run-test check.js"},
        "dependencies": {"tax": "1.0.0", "lib": version},
    }
    files = {
        ".gitignore": "node_modules/\n",
        "package.json": json.dumps({"name": "shop", "private": True, "workspaces": ["packages/*"]}),
        "packages/lib/package.json": json.dumps({"name": "lib", "version": "1.0.0"}),
        "packages/lib/index.js": "const PRICE = 1\nmodule.exports = PRICE\n",
        "packages/app/package.json": json.dumps({**app, "version": "1.0.0"}),
        "packages/app/check.js": _NODE_CHECK.format("lib"),
    }
    return Project(files | more, install, check, "packages/lib/index.js")


_BERRY = {".yarnrc.yml": "enableTelemetry: false\nunsafeHttpWhitelist: [127.0.0.1]\n"}
_UV_ROOT = (
    _PYPROJECT.replace('"shop"', '"root"').replace('"tax==1.0.0"', '"shop"')
    + '[tool.uv.workspace]\nmembers = ["shop"]\n[tool.uv.sources]\nshop = { workspace = true }\n'
)
_POETRY = '[[tool.poetry.source]]\nname = "test"\nurl = "{registry}/python"\n'

PROJECTS = {
    "uv": Project(
        _PYTHON, "uv sync", "uv run run-test check.py", "src/shop/__init__.py", ".venv", "uv add tax==2.0.0"
    ),
    "uv workspace": Project(
        {**{f"shop/{name}": text for name, text in _PYTHON.items()}, "pyproject.toml": _UV_ROOT},
        "uv sync",
        ".venv/bin/run-test shop/check.py",
        "shop/src/shop/__init__.py",
    ),
    "virtualenv": Project(
        {**_PYTHON, "requirements.txt": "tax==1.0.0\n"},
        "python3 -m venv venv; venv/bin/pip install -q -r requirements.txt -e .",
        "venv/bin/run-test check.py",
        "src/shop/__init__.py",
        "venv",
        "echo tax==2.0.0 > requirements.txt; venv/bin/pip install -r requirements.txt",
    ),
    "pip install .": Project(
        _PYTHON,
        "python3 -m venv venv; venv/bin/pip install -q .",
        "python3 check.py",
        "src/shop/__init__.py",
        "venv",
    ),
    "poetry": Project(
        {**_PYTHON, "pyproject.toml": _PYPROJECT + _POETRY, "src/shop/__init__.py": "PRICE = 1\n"},
        "poetry install",
        "poetry run run-test check.py",
        "src/shop/__init__.py",
        "~/.cache/pypoetry/virtualenvs",
        "poetry add tax==2.0.0",
    ),
    "npm": _node("npm install", "npm test", "npm install tax@2.0.0"),
    "npm workspace": _workspace("npm install", "npm test -w app", "*"),
    "pnpm": _node("pnpm install", "pnpm test", "pnpm add tax@2.0.0"),
    "pnpm latest": _node("pnpm install", "pnpm test", "pnpm add tax@2.0.0"),
    "pnpm workspace": _workspace(
        "pnpm install", "pnpm -r test", "workspace:*", **{"pnpm-workspace.yaml": "packages: [packages/*]\n"}
    ),
    "yarn": _node("yarn install", "yarn test", "yarn add tax@2.0.0"),
    "yarn berry": _node("yarn install", "yarn test", "yarn add tax@2.0.0", **_BERRY),
    "bun": _node("bun install", "bun run test", "bun add tax@2.0.0"),
    "cargo": Project(
        {
            "Cargo.toml": '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n'
            '[dependencies]\ntax = "1"\n',
            "src/lib.rs": "const PRICE: u32 = 1;\n"
            "#[test]\nfn total() { assert_eq!(PRICE * tax::RATE, 20); }\n",
        },
        "cargo fetch",
        "cargo test --lib",
        "src/lib.rs",
        "~/.cargo/registry",
    ),
    "go": Project(
        {
            "go.mod": "module shop\n\ngo 1.21\n\nrequire example.test/tax v1.0.0\n",
            "shop.go": 'package main\n\nimport "example.test/tax"\n\nconst PRICE = 1\n\n'
            'func main() {\n\tif PRICE*tax.Rate != 20 {\n\t\tpanic("wrong")\n\t}\n}\n',
        },
        "go mod tidy",
        "go run .",
        "shop.go",
        "~/go",
    ),
}
_WEB, _API = PROJECTS["npm"].inside("web"), PROJECTS["uv"].inside("api")
PROJECTS["two below the top"] = Project(
    {**_WEB.files, **_API.files, "web/index.js": "module.exports = 2\n"},
    f"({_WEB.install}); ({_API.install})",
    f"({_WEB.check}) && ({_API.check})",
    _API.code,
)
