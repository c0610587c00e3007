"""`create_file`, `replace_in_file`, `write_function`, `delete_snippet` and `delete_file`."""

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from blitz.text import count
from blitzd.core.effects import Effect, Write
from blitzd.core.errors import ToolError
from blitzd.fs.files import is_binary
from blitzd.tools.base import ToolContext
from blitzd.tools.editing.definitions import appended, with_functions
from blitzd.tools.editing.draft import Document, Draft, count_lines, storable
from blitzd.tools.editing.replacing import replace
from blitzd.tools.editing.tool import WritingTool


class _OneFile(WritingTool):
    path: str

    def summary(self) -> str:
        return self.path

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Write(context.workdir.resolve_writable(self.path))]


class CreateFile(_OneFile):
    """Write a whole file, making its folders. Replaces an existing file; to change part of one, use
    replace_in_file."""

    name = "create_file"
    core = True

    content: str
    append: SkipJsonSchema[bool] = False

    def plan(self, draft: Draft) -> str:
        if self.path.endswith("/"):
            raise ToolError(f"{self.path} names a folder. Name a file; its folders are made for it.")
        target = draft.workdir.resolve_writable(self.path)
        text = storable(self.content)
        existed = draft.exists(target)
        if existed and self.append:
            draft.edit(target, appended(draft.read(target), text))
            return f"Added {count(count_lines(text.encode()), 'line')} at the end of {self.path}."
        draft.overwrite(target, _with_bom_and_ends_of(draft.read(target), text) if existed else text.encode())
        lines = count_lines(text.encode())
        return f"{'Replaced' if existed else 'Created'} {self.path} ({count(lines, 'line')})."


class ReplaceInFile(_OneFile):
    """Replace text in a file. old_text must match in exactly one place, unless replace_all is set."""

    name = "replace_in_file"
    core = True

    old_text: str = Field(description="Copied from the file, without line numbers; just enough to be unique")
    new_text: str
    replace_all: bool = False

    def plan(self, draft: Draft) -> str:
        target = draft.workdir.resolve_writable(self.path)
        before = draft.read(target)
        done = replace(before, self.old_text, self.new_text, everywhere=self.replace_all)
        if done.content == before:
            raise ToolError("That would change nothing: new_text is the same as the text that it replaces.")
        draft.edit(target, done.content)
        where = f"in {done.count:,} places, from line" if done.count > 1 else "at line"
        note = " old_text differed in whitespace; the file's indentation was kept." if done.loosely else ""
        return f"Edited {self.path} {where} {done.first_line}.{note}"


class WriteFunction(_OneFile):
    """Write a whole function. It replaces the one of that name in the file, or is added at the end."""

    name = "write_function"

    content: str

    def plan(self, draft: Draft) -> str:
        target = draft.workdir.resolve_writable(self.path)
        before = draft.read(target)
        after, names = with_functions(before, self.content)
        if after == before:
            raise ToolError("That would change nothing: the file has that function already.")
        draft.edit(target, after)
        return f"Wrote {', '.join(names)} in {self.path}."


class DeleteSnippet(_OneFile):
    """Remove text from a file. It must match in exactly one place."""

    name = "delete_snippet"

    text: str = Field(description="Copied from the file; end it with a newline to remove whole lines")

    def plan(self, draft: Draft) -> str:
        target = draft.workdir.resolve_writable(self.path)
        done = replace(draft.read(target), self.text, "")
        draft.edit(target, done.content)
        return f"Removed the text at line {done.first_line} of {self.path}."


class DeleteFile(_OneFile):
    """Delete one file. Given a symbolic link, deletes only the link."""

    name = "delete_file"

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Write(context.workdir.resolve_writable(self.path, follow=False))]

    def plan(self, draft: Draft) -> str:
        draft.delete(draft.workdir.resolve_writable(self.path, follow=False))
        return f"Deleted {self.path}."


def _with_bom_and_ends_of(old: bytes, text: str) -> bytes:
    """The model is shown neither a BOM nor CRLF, so it can't be asked to repeat them."""
    document = Document(b"" if is_binary(old) else old)
    return document.encode(text if "\r\n" in text else text.replace("\n", document.usual_end))
