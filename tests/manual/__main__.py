"""`make docs`: writes the pages of the manual that are made from the code."""

from tests.manual.generated import pages

for page, text in pages().items():
    page.write_text(text)
