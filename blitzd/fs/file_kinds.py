"""Telling a program's code and media from its data."""

import re

_COMPILED = re.compile(r"(?i).+\.(so(\.\d+)*|[ao]|dylib|dll|exe|class|jar|wasm|node|pak)")
_SOURCE = re.compile(
    r"""
    .+\.( [cm]?[jt]sx? | py[ci]? | rb | p[lm] | lua | el | vim | php | (ba|z|fi)?sh | ps1 | bat | go | rs
        | java | kt | swift | cs | [ch](pp|c)? | tcl )
    | package\.json | pyvenv\.cfg | pyproject\.toml | Gemfile
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Manuals, media, archives, what compilers make, models' weights, and certificates.
_NOT_DATA = re.compile(
    r"""
    .*\.( md | rst | html? | s?css | [mp]o | pdf
        | png | jpe?g | gif | svg | ico | webp | [ot]tf | ttc | woff2? | mp[34] | wav | ogg | mov
        | zip | tar | t?gz | xz | zst | bz2 | 7z | asar | jmod | iso | img | qcow2
        | map | sum | bc | rmeta | pc[hm] | gch | pdb | syso
        | safetensors | onnx | tflite | npy | crt | cer | pub )
    | package-lock\.json | licen[cs]e(\.txt)?
    """,
    re.VERBOSE | re.IGNORECASE,
)
# ELF, Mach-O, a static library, zip, gzip, xz, Zstandard, PNG, JPEG, and llama.cpp's two formats of models.
_PACKED_START = re.compile(
    rb"\x7fELF|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe|!<arch>|PK\x03\x04|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|\x89PNG"
    rb"|\xff\xd8\xff|GGUF|lmgg"
)
MAGIC_BYTES = 8


def is_compiled(name: str) -> bool:
    return bool(_COMPILED.fullmatch(name))


def is_code(name: str) -> bool:
    """Source, binaries, and the manifests that an interpreter reads to load them."""
    return is_compiled(name) or bool(_SOURCE.fullmatch(name))


def is_data(name: str) -> bool:
    return not (is_code(name) or _NOT_DATA.fullmatch(name))


def is_packed(start: bytes) -> bool:
    """Whether a file's first `MAGIC_BYTES` are those of an executable, an archive, a picture or a model."""
    return bool(_PACKED_START.match(start))
